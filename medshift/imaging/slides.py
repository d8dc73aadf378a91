"""From a manifest of slides to a manifest of tissue tiles."""

import heapq
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
from filelock import FileLock
from PIL import Image
from pydantic import ConfigDict, Field
from pydantic.dataclasses import dataclass

from medshift.errors import InputError, refuse
from medshift.files import digest, file_signature
from medshift.imaging.bands import MemoryBudget, read_bands
from medshift.parallel import problems_in

# Part of each slide's folder name. Raise it when a change here alters any tile.
_VERSION = 1
_INDEX = "tiles.json"
_BLACK, _WHITE = 20, 220
_DIM_GLASS, _LEAST_STAIN = 180, 12


@dataclass(frozen=True, config=ConfigDict(extra="forbid"))
class Tiling:
    """How slides are cut: on a grid from the top left corner, without overlap or partial tiles.

    Attributes:
        size: A tile's side in pixels.
        objective: The magnification that tiles are scaled down to. Without an `objective` column,
            slides are taken to be at it already.
        min_tissue: The least share of a tile that is tissue.
        max_tiles: The most tiles a slide, sampled uniformly from its tissue tiles. None keeps all.
        seed: For that sample.
    """

    size: Annotated[int, Field(ge=8)] = 224
    objective: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 20.0
    min_tissue: Annotated[float, Field(ge=0, le=1)] = 0.5
    max_tiles: Annotated[int, Field(ge=1)] | None = 100
    seed: Annotated[int, Field(ge=0)] = 0


def tile_slides(slides: pd.DataFrame, folder: Path, tiling: Tiling) -> pd.DataFrame:
    """One row a tile, named `<slide>_<x>_<y>` after its corner in the slide's own pixels.

    A slide with no tissue keeps one row, with that reason in `left_out`, as does one left out already.
    Slides that are in `folder` from an earlier call are not decoded again.
    """
    budget = MemoryBudget()
    tiles: dict[str, list[Path]] = {}

    def cut(slide: dict[str, str]) -> None:
        target = _slide_folder(slide, folder, tiling)
        if _saved_tiles(target) is None:
            target.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(target.with_suffix(".lock")):
                if _saved_tiles(target) is None:  # another job may have done it while this one waited
                    _write_folder(slide, target, tiling, budget)
        tiles[slide["case_id"]] = _saved_tiles(target) or []

    refuse("The set of slides", problems_in(cut, _wanted(slides), "Tiling slides"))
    rows = []
    for slide in slides.drop(columns="slide_path").to_dict("records"):
        name = slide["case_id"]
        shared = {**slide, "patient_id": slide.get("patient_id") or name, "slide_id": name}
        rows += [
            {**shared, "case_id": f"{name}_{path.stem}", "img_path": str(path), "left_out": ""}
            for path in tiles.get(name, [])
        ] or [{**shared, "img_path": "", "left_out": slide.get("left_out") or "no tissue"}]
    return pd.DataFrame(rows)


def is_tiled(slides: pd.DataFrame, folder: Path, tiling: Tiling) -> bool:
    """Whether `tile_slides` would find all its work done. Nothing is written."""
    try:
        targets = [_slide_folder(slide, folder, tiling) for slide in _wanted(slides).values()]
    except InputError:
        return False
    return all(_saved_tiles(target) is not None for target in targets)


def tissue_share(tile: np.ndarray) -> float:
    """The share of pixels that are not background: black, white, or the pale grey of dimly lit glass."""
    channels = np.ascontiguousarray(tile.transpose(2, 0, 1))
    darkest, brightest = channels.min(axis=0), channels.max(axis=0)
    dim_glass = (darkest >= _DIM_GLASS) & (brightest - darkest < _LEAST_STAIN)
    return float(np.mean((brightest > _BLACK) & (darkest < _WHITE) & ~dim_glass))


def _wanted(slides: pd.DataFrame) -> dict[str, dict[str, str]]:
    return {slide["case_id"]: slide for slide in slides.to_dict("records") if not slide.get("left_out")}


def _extent(slide: dict[str, str], tiling: Tiling) -> int:
    """A tile's side in the slide's own pixels."""
    if "objective" not in slide:
        return tiling.size
    if not (number := re.fullmatch(r"(\d+(?:\.\d+)?) ?[xX]?", slide["objective"])):
        raise InputError(f"objective is {slide['objective']!r}. Give the scan's magnification, such as 20.")
    if float(number[1]) < tiling.objective:
        raise InputError(
            f"a {number[1]}x scan cannot give tiles at {tiling.objective:g}x. Ask for a lower objective."
        )
    return round(tiling.size * float(number[1]) / tiling.objective)


def _slide_folder(slide: dict[str, str], folder: Path, tiling: Tiling) -> Path:
    try:
        signature = file_signature(slide["slide_path"])
    except OSError as error:
        raise InputError(
            f"slide_path '{slide['slide_path']}' cannot be opened ({error.strerror}). "
            "Supply the file, or take the slide out of the manifest."
        ) from None
    return folder.resolve() / digest(_VERSION, signature, asdict(tiling), _extent(slide, tiling))


def _saved_tiles(target: Path) -> list[Path] | None:
    """None unless every tile is there: scratch disks are purged file by file."""
    try:
        paths = [target / name for name in json.loads((target / _INDEX).read_bytes())]
    except (FileNotFoundError, ValueError):
        return None
    return paths if all(path.is_file() for path in paths) else None


def _write_folder(slide: dict[str, str], target: Path, tiling: Tiling, budget: MemoryBudget) -> None:
    partial = target.with_suffix(".partial")
    for stale in (partial, target):
        shutil.rmtree(stale, ignore_errors=True)
    partial.mkdir()
    extent = _extent(slide, tiling)
    try:
        with closing(read_bands(slide["slide_path"], extent, budget)) as bands:
            names = _write_sample(_squares(bands, extent), partial, tiling)
        (partial / _INDEX).write_text(json.dumps(sorted(names)))
        partial.rename(target)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _squares(bands: Iterator[np.ndarray], extent: int) -> Iterator[tuple[str, np.ndarray]]:
    for row, band in enumerate(bands):
        if len(band) == extent:
            for x in range(0, band.shape[1] - extent + 1, extent):
                yield f"{x}_{row * extent}.png", band[:, x : x + extent]


def _write_sample(squares: Iterator[tuple[str, np.ndarray]], folder: Path, tiling: Tiling) -> list[str]:
    """Each square draws a number, and the tissue squares with the highest stay: a uniform sample.

    The sample so far is on disk, so memory does not grow with `max_tiles`.
    """
    generator = np.random.default_rng(tiling.seed)
    kept: list[tuple[float, str]] = []
    for name, square in squares:
        draw, full = generator.random(), len(kept) == tiling.max_tiles
        if (full and draw < kept[0][0]) or tissue_share(square) < tiling.min_tissue:
            continue
        tile = Image.fromarray(square).resize((tiling.size, tiling.size), Image.Resampling.BOX)
        tile.save(folder / name, compress_level=1)
        heapq.heappush(kept, (draw, name))
        if full:
            (folder / heapq.heappop(kept)[1]).unlink()
    return [name for _, name in kept]

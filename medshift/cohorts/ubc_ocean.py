"""UBC-OCEAN as a manifest: the competition's slides, or the tiles that the TopOC paper used."""

from pathlib import Path

import pandas as pd

from medshift.cohorts.folders import entries
from medshift.errors import InputError, refuse, some
from medshift.tables import read_table

CLASSES = ("CC", "EC", "HGSC", "LGSC", "MC")
_TILE_FOLDERS = {"train_images": "train", "test_images": "test"}
_IS_MICROARRAY = {"true": True, "1": True, "false": False, "0": False}


def read_ubc_ocean(root: Path) -> pd.DataFrame:
    """One row a slide for the competition's data, and one row a tile for the paper's.

    A slide that train.csv lists but the download lacks keeps its row, with the reason in `left_out`.
    Nothing says which slide one of the paper's tiles came from, so they are marked `patient_unknown`.
    """
    top = entries(_download_folder(root.resolve()))
    return _slides(top["train.csv"], top) if "train.csv" in top else _tiles(top)


def _download_folder(root: Path) -> Path:
    for candidates in ([root], entries(root).values()):
        found = [path for path in candidates if {"train.csv", *_TILE_FOLDERS} & set(entries(path))]
        if len(found) == 1:
            return found[0]
    raise InputError(
        f"{root} is not one UBC-OCEAN download. Give the folder that holds train.csv and train_images/, "
        "or the one that holds Train_Images/ and Test_Images/."
    )


def _slides(path: Path, top: dict[str, Path]) -> pd.DataFrame:
    table = read_table(path, ["image_id", "label", "is_tma"])
    table = table.assign(label=table["label"].str.upper(), is_tma=table["is_tma"].str.lower())
    refuse(path, _table_problems(table))
    folder = top.get("train_images", path.with_name("train_images"))
    files = {name: file for name, file in entries(folder).items() if name.endswith(".png")}
    rows = []
    for image_id, label, is_tma in table[["image_id", "label", "is_tma"]].itertuples(index=False):
        file = files.pop(f"{image_id}.png".lower(), None)
        rows.append(
            {
                "case_id": image_id,
                "patient_id": image_id,
                "center_id": "TMA" if _IS_MICROARRAY[is_tma] else "WSI",
                "slide_path": str(file or folder / f"{image_id}.png"),
                "label": label,
                "objective": "40" if _IS_MICROARRAY[is_tma] else "20",
                "left_out": "" if file else "not downloaded",
            }
        )
    if files:
        unlisted = some(file.name for file in files.values())
        raise InputError(
            f"{path} has no row for {unlisted} in {folder}. Add the rows, or move the files out."
        )
    if all(row["left_out"] for row in rows):
        raise InputError(f"{folder} holds no slide that {path} lists. Download the full-size images.")
    return pd.DataFrame(rows)


def _table_problems(table: pd.DataFrame) -> list[str]:
    ids = table["image_id"]
    problems = [f"row {row} has no image_id. Fill it in." for row in ids.index[ids == ""]]
    problems += [
        f"image_id {image_id} is repeated, on rows {some(rows.index)}. Keep one."
        for image_id, rows in table[ids.duplicated(keep=False) & (ids != "")].groupby("image_id")
    ]
    for column, allowed in {"label": CLASSES, "is_tma": _IS_MICROARRAY}.items():
        problems += [
            f"row {row} (image {ids[row]}) has {column} {value!r}. Use one of {some(allowed)}."
            for row, value in table[column].items()
            if value not in allowed
        ]
    return problems


def _tiles(top: dict[str, Path]) -> pd.DataFrame:
    rows, problems = [], []
    folders = {split: top[name] for name, split in _TILE_FOLDERS.items() if name in top}
    for split, folder in folders.items():
        for path in entries(folder).values():
            if (label := path.name.upper()) in CLASSES:
                images = [file for name, file in entries(path).items() if name.endswith(".png")]
                rows += [_tile_row(file, split, label) for file in images]
            elif path.is_dir():
                problems.append(f"{path} is not one of the classes {some(CLASSES)}. Rename or move it.")
        if loose := [path.name for name, path in entries(folder).items() if name.endswith(".png")]:
            problems.append(
                f"{folder} holds {some(loose)} outside a class's folder. If these are the competition's "
                "slides, put train.csv beside that folder. If they are tiles, move each to its class."
            )
    root = next(iter(folders.values())).parent
    refuse(root, problems)
    if not rows:
        raise InputError(f"{root} holds no tiles. Expected Train_Images/CC/1.png and so on.")
    return pd.DataFrame(rows)


def _tile_row(path: Path, split: str, label: str) -> dict[str, str]:
    return {
        "case_id": f"{split}_{label}_{path.stem}",
        "center_id": "UBC-OCEAN",
        "img_path": str(path),
        "label": label,
        "official_split": split,
        "patient_unknown": "True",
    }

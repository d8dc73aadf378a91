"""The MAMA-MIA download as a manifest, from file names and the workbook alone."""

import logging
import re
from pathlib import Path

import pandas as pd
from pydantic import Field

from medshift.cohorts.folders import entries
from medshift.errors import InputError, counted, refuse, some
from medshift.tables import read_table

logger = logging.getLogger(__name__)

CASE_ID = re.compile(r"(DUKE|ISPY1|ISPY2|NACT)_\d+")
_METADATA = ["site", "manufacturer", "scanner_model", "field_strength", "age", "menopause", "breast_density"]
_PHASES_IN_EVERY_CASE = 3


def read_mama_mia(root: Path, late_phase: int | None = Field(None, ge=2)) -> pd.DataFrame:
    """One row for each folder under `images/`. A file that should be there but is not keeps its path.

    Args:
        root: The download, or a folder that holds it.
        late_phase: The index of the late phase, counting pre-contrast as 0. By default, each case's last.
    """
    root = _download_folder(root)
    top = entries(root)
    folders = {name.upper(): path for name, path in entries(top["images"]).items() if path.is_dir()}
    refuse(
        top["images"],
        [
            f"{path.name} is not a MAMA-MIA case such as DUKE_001. Move it out, or write your own manifest."
            for case_id, path in folders.items()
            if not CASE_ID.fullmatch(case_id)
        ],
    )
    # `automatic` holds masks with the same names that are not ground truth, so it is never searched.
    segmentations = top.get("segmentations", root / "segmentations")
    mask_folder = entries(segmentations).get("expert", segmentations)
    masks = {stem.upper(): path for stem, path in _volumes(mask_folder).items()}
    workbook = _workbook(top.get("clinical_and_imaging_info.xlsx"))
    absent = sorted({*workbook.index, *filter(CASE_ID.fullmatch, masks)} - set(folders))
    if absent:
        logger.warning(f"Not in this download, so left out ({counted(len(absent), 'case')}): {some(absent)}.")

    phases = {case_id: _phases(case_id, folder) for case_id, folder in folders.items()}
    late = _last_phases(phases, workbook) if late_phase is None else dict.fromkeys(phases, late_phase)
    rows = [
        {
            "case_id": case_id,
            "center_id": case_id.split("_")[0],
            **{
                column: str(phases[case_id].get(phase, folder / f"{case_id}_{phase:04d}.nii.gz"))
                for column, phase in {"pre_path": 0, "img_path": 1, "late_path": late[case_id]}.items()
            },
            "mask_path": str(masks.get(case_id, mask_folder / f"{case_id}.nii.gz")),
        }
        for case_id, folder in folders.items()
    ]
    if not rows:
        raise InputError(f"{top['images']} holds no case folders. Expected images/DUKE_001/ and so on.")
    rows += [
        {"case_id": name, "center_id": name.split("_")[0], "left_out": "not downloaded"} for name in absent
    ]
    return pd.DataFrame(rows).join(workbook.filter(_METADATA), on="case_id").fillna("")


def _download_folder(root: Path) -> Path:
    root = root.resolve()
    if "images" in entries(root):
        return root
    nested = [path for path in entries(root).values() if "images" in entries(path)]
    if len(nested) != 1:
        raise InputError(
            f"{root} is not a MAMA-MIA download. Give the folder that holds images/ and segmentations/, "
            "or a manifest file."
        )
    return nested[0]


def _volumes(folder: Path) -> dict[str, Path]:
    names = {name.removesuffix(".gz"): path for name, path in entries(folder).items()}
    return {name.removesuffix(".nii"): path for name, path in names.items() if name.endswith(".nii")}


def _phases(case_id: str, folder: Path) -> dict[int, Path]:
    # Matching the whole name keeps ISPY1_1001.nii.gz from being read as phase 1001.
    pattern = re.compile(rf"{case_id}_(\d{{4}})", re.IGNORECASE)
    matches = ((pattern.fullmatch(stem), path) for stem, path in _volumes(folder).items())
    return {int(match[1]): path for match, path in matches if match}


def _last_phases(phases: dict[str, dict[int, Path]], workbook: pd.DataFrame) -> dict[str, int]:
    """Each case's last phase. The workbook's count keeps an earlier one from standing in for a lost file."""
    found = {case_id: max([*files, _PHASES_IN_EVERY_CASE - 1]) for case_id, files in phases.items()}
    counts = pd.to_numeric(workbook.get("num_phases", pd.Series()), errors="coerce").dropna()
    listed = {case_id: max(last, int(counts.get(case_id, 0)) - 1) for case_id, last in found.items()}
    if listed != found and set(found.values()) == {_PHASES_IN_EVERY_CASE - 1}:
        logger.warning("This copy holds only phases 0 to 2, so phase 2 is every case's late phase.")
        return found
    return listed


def _workbook(path: Path | None) -> pd.DataFrame:
    if path is None:
        return pd.DataFrame(index=pd.Index([], dtype=str))
    table = read_table(path, ["patient_id"])
    table = table.set_index(table["patient_id"].str.upper())
    if table.index.has_duplicates:
        raise InputError(
            f"{path} repeats {some(table.index[table.index.duplicated()])}. Keep one row a case."
        )
    if "menopause" in table:
        # Some collections follow pre, peri or post with its definition in brackets.
        table["menopause"] = table["menopause"].str.replace(r"\s*\(.*", "", regex=True)
    return table

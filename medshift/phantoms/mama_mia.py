"""A synthetic cohort laid out like the MAMA-MIA download."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import pandas as pd
from scipy import ndimage

from medshift.phantoms.breast import Scanner, scan

# Planes and contrast timings follow the real centers'. The voxels are larger, to keep the scans small.
_SCANNERS = {
    "DUKE": Scanner("LAI", (1.6, 1.6, 2.0), noise=0.05, bias=0.10, first_post_seconds=210, gain=400),
    "ISPY1": Scanner("PSL", (1.8, 1.8, 3.4), noise=0.10, bias=0.30, first_post_seconds=376, gain=900),
    "ISPY2": Scanner("LPS", (1.5, 1.5, 3.0), noise=0.07, bias=0.20, first_post_seconds=129, gain=1500),
    "NACT": Scanner("PSL", (1.7, 1.7, 3.0), noise=0.12, bias=0.35, first_post_seconds=421, gain=250),
}
_ID_FORMATS = {"DUKE": "DUKE_{:03}", "ISPY1": "ISPY1_1{:03}", "ISPY2": "ISPY2_1{:05}", "NACT": "NACT_{:02}"}
_SIZES = {"DUKE": 16, "ISPY1": 10, "ISPY2": 14, "NACT": 12}
# The first can give a control its donors from outside its test set, and the second must halve that set.
_PAIR = {"DUKE": 24, "NACT": 16}


def write_mama_mia_identical(folder: Path, seed: int) -> None:
    """Two centers with one scanner, so the true shift penalty is 0."""
    write_mama_mia(folder, seed, _PAIR, dict.fromkeys(_PAIR, _SCANNERS["ISPY2"]))


def write_mama_mia_shifted(folder: Path, seed: int) -> None:
    """The same patients, but one center does not suppress fat, so its tumours are dark and not bright."""
    scanner = _SCANNERS["ISPY2"]
    write_mama_mia(folder, seed, _PAIR, {"DUKE": scanner, "NACT": scanner._replace(fat=1.5)})


def write_mama_mia(
    folder: Path, seed: int, sizes: Mapping[str, int] = _SIZES, scanners: Mapping[str, Scanner] = _SCANNERS
) -> None:
    rows = [
        _write_case(folder, center, scanners[center], number, seed)
        for center, size in sizes.items()
        for number in range(1, size + 1)
    ]
    table = pd.DataFrame(rows)
    table.to_excel(folder / "clinical_and_imaging_info.xlsx", sheet_name="dataset_info", index=False)
    ids = table["patient_id"]
    official = {"train_split": ids[ids.index % 5 > 0], "test_split": ids[::5]}
    pd.DataFrame({name: pd.Series(list(column)) for name, column in official.items()}).to_csv(
        folder / "train_test_splits.csv", index=False
    )


def _write_case(folder: Path, center: str, scanner: Scanner, number: int, seed: int) -> dict[str, Any]:
    generator = np.random.default_rng([seed, list(_SCANNERS).index(center), number])
    case_id = _ID_FORMATS[center].format(number)
    phases, tumour, affine = scan(scanner, int(generator.integers(3, 6)), generator)
    volumes = {
        **{f"images/{case_id}/{case_id}_{index:04}": phase for index, phase in enumerate(phases)},
        f"segmentations/expert/{case_id}": tumour.astype(np.uint8),
        f"segmentations/automatic/{case_id}": ndimage.binary_dilation(tumour).astype(np.uint8),
    }
    for name, voxels in volumes.items():
        image = nibabel.Nifti1Image(voxels, affine)
        image.header["descrip"] = b"synthetic (medshift phantom)"
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.to_filename(folder / f"{name}.nii.gz")
    row = {
        "patient_id": case_id,
        "dataset": center,
        "site": f"S{number % 3}" if center.startswith("ISPY") else center,
        "manufacturer": generator.choice(["Synthetic A", "Synthetic B"]).item(),
        "scanner_model": f"Phantom {center}",
        "field_strength": generator.choice([1.5, 3.0]).item(),
        "age": int(generator.integers(30, 75)),
        "menopause": generator.choice(["pre", "post"]).item(),
        "num_phases": len(phases),
    }
    (folder / "patient_info_files").mkdir(exist_ok=True)
    (folder / "patient_info_files" / f"{case_id}.json").write_text(json.dumps(row))
    return row

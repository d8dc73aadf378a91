"""`python -m benchmarks.scale [CASES]`: each study's commands on a cohort, and on one ten times as large.

Images and networks are tiny, so that what shows is the cost of the cohort itself.
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from PIL import Image

from benchmarks.scans import listed, tumour
from benchmarks.timing import MEDSHIFT, Cost, command
from medshift.console import print_table

SIDE = 32
_SMALL_CNN = [f"data.size=[{SIDE}, {SIDE}]", "model.network={weights: random, backbone: resnet18}"]
# By experiment: the files of a case, the run to train, and the settings that shrink it.
STUDIES = {
    "lococv": (
        ["img_path", "mask_path"],
        ["--arm", "1ch", "--fold", "A"],
        ["data={spacing: [1, 1, 1], patch: [8, 8, 8]}", "model.network={channels: [4, 8], strides: [2]}"],
    ),
    "mammography": (
        ["cc_path", "mlo_path"],
        ["--arm", "single_view"],
        [*_SMALL_CNN, "protocols.seen_unseen.unseen=[A]"],
    ),
    "breakhis": (["img_path"], ["--arm", "fusion"], _SMALL_CNN),
}


def write_cohort(folder: Path, columns: list[str], cases: int) -> Path:
    generator, rows = np.random.default_rng(0), []
    mask, breast = tumour((8, 8, 8), 0.5, 0.3).astype(np.uint8), tumour((2 * SIDE, 2 * SIDE), 0.25, 0.45)
    for number in range(cases):
        row = {"case_id": f"case{number}", "center_id": "ABBBC"[number % 5]}
        for column in columns:
            if "mask_path" in columns:
                row[column] = folder / f"{number}_{column}.nii.gz"
                voxels = (
                    mask if column == "mask_path" else generator.integers(256, size=mask.shape, dtype="u1")
                )
                nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(row[column])
            else:
                row |= {
                    column: folder / f"{number}_{column}.png",
                    "label": number % 2,
                    "magnification": "40X",
                }
                Image.fromarray(breast * generator.integers(99, 200, breast.shape, "u1")).save(row[column])
        rows.append(row)
    return listed(rows, folder)


def costs(experiment: str, cases: int) -> Iterator[tuple[str, Cost]]:
    columns, run, settings = STUDIES[experiment]
    settings = [*settings, "trainer={max_epochs: 1, limit_train_batches: 10}"]
    with tempfile.TemporaryDirectory() as scratch:
        manifest, study = write_cohort(Path(scratch), columns, cases), Path(scratch, "study")
        options = [experiment, "--data", manifest, *run[:2], *(f"--set={setting}" for setting in settings)]
        commands = {
            "check": [manifest],
            "split": [manifest, "--protocol", "random", "--output", Path(scratch, "splits.csv")],
            "run --dry-run": [*options, "--output", study],
            "prepare": [*options, "--cache", study / "cache"],
            "run": [*options, *run[2:], "--output", study],
            "report": [study],
            "status": [study],
        }
        for name, words in commands.items():
            yield name, command(*MEDSHIFT, *name.split(), *words)


def main(cases: int = 1500) -> None:
    table: dict[tuple[str, str], dict[str, str]] = {}
    for experiment in STUDIES:
        for size in (cases, 10 * cases):
            print(f"Timing {experiment} on {size} cases", flush=True)
            for name, cost in costs(experiment, size):
                row = table.setdefault((experiment, name), {"Study": experiment, "Command": name})
                row[f"{size} cases"] = f"{cost.seconds:.1f} s, {cost.memory / 1e6:.0f} MB"
    print_table(pd.DataFrame(table.values()), "Time and peak memory, on synthetic cohorts")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

"""Whole studies, from files to a report, beside the scripts that one would write instead."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from benchmarks.scans import GEOMETRIES, write_scans, write_tiles
from benchmarks.timing import MEDSHIFT, Row, command, row
from medshift.imaging.nifti import read_mask

CASES_A_CENTER, MRI_EPOCHS = 2, 2
PATIENTS, TILES_EACH, HISTOLOGY_EPOCHS = 20, 10, 100


def lococv(folder: Path, repeats: int) -> Iterator[Row]:
    """On central crops, so that both sides see the same patches and their masks can be compared."""
    manifest = write_scans(folder, [*GEOMETRIES] * CASES_A_CENTER)
    options = ["lococv_literal", "--set", f"protocols.lococv.min_test={CASES_A_CENTER}"]
    costs, ours, theirs = _in_turn(manifest, options, "stock_mri", MRI_EPOCHS, repeats)
    cases = pd.read_csv(ours / "cases.csv").merge(
        pd.read_csv(theirs / "cases.csv"), on=["arm", "fold", "case_id"]
    )
    assert len(cases) == 2 * len(GEOMETRIES) * CASES_A_CENTER
    # The cache's float16 moves the voxels that a barely trained network is undecided about.
    np.testing.assert_allclose(cases["dice_x"], cases["dice_y"], atol=1e-3)
    np.testing.assert_allclose(cases["hd95_mm_x"], cases["hd95_mm_y"], rtol=0.01)
    for arm, fold, case_id in cases[["arm", "fold", "case_id"]].to_numpy():
        mask = read_mask(ours / "lococv" / arm / fold / "seed0/predictions" / f"{case_id}.nii.gz")
        assert (mask == read_mask(theirs / arm / fold / f"{case_id}.nii.gz")).mean() > 0.99
    work = f"LoCoCV study: {len(GEOMETRIES) * CASES_A_CENTER} cases, 6 runs, {MRI_EPOCHS} epochs"
    yield row(work, *costs, "stock script", "3x" if torch.cuda.is_available() else "2.5x")


def topoc(folder: Path, repeats: int) -> Iterator[Row]:
    """From seeded random weights, which cost what pretrained ones do, and without dropout's own draws."""
    manifest = write_tiles(folder, PATIENTS, TILES_EACH)
    options = ["breakhis", "--arm", "fusion", "--set", "model.network={weights: random, dropout: 0}"]
    costs, ours, theirs = _in_turn(manifest, options, "stock_histology", HISTOLOGY_EPOCHS, repeats)
    losses = pd.read_csv(next(ours.rglob("history.csv")))["train/loss"]
    np.testing.assert_allclose(
        losses[:2], pd.read_csv(theirs / "log/metrics.csv")["loss"].dropna()[:2], atol=0.02
    )
    cases = pd.read_csv(ours / "cases.csv").merge(pd.read_csv(theirs / "cases.csv"), on="case_id")
    assert len(cases) and ((cases["score_x"] > 0.5) == (cases["score_y"] > 0.5)).all()
    work = f"TopOC-CNN: {PATIENTS * TILES_EACH} 700x460 images, {HISTOLOGY_EPOCHS} epochs"
    yield row(work, *costs, "gudhi, backbone each epoch", "10x")


def _in_turn(manifest: Path, options: list[str], script: str, epochs: int, repeats: int) -> tuple:
    """Each side's costs, and its last output. Every turn starts with no cache."""
    turns = []
    for turn in range(repeats):
        ours, theirs = (manifest.with_name(f"{side}{turn}") for side in ("ours", "theirs"))
        places = ["--data", manifest, "--output", ours]
        own = command(*MEDSHIFT, "run", *options, *places, "--set", f"trainer.max_epochs={epochs}")
        peer = command(
            sys.executable, "-m", f"benchmarks.{script}", manifest, ours / "splits.csv", theirs, epochs
        )
        turns.append((own, peer))
    return zip(*turns, strict=True), ours, theirs

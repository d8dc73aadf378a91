"""Build the 60-case brain MRI sample that `experiments/brain_lgg.yaml` was measured on.

    python examples/make_lgg_sample.py path/to/kaggle_3m data/lgg

The input is Kaggle's mateuszbuda/lgg-mri-segmentation (Buda, Saha and Mazurowski 2019; TCGA-LGG).
"""

import argparse
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from PIL import Image

SAMPLE = Path(__file__).parents[1] / "data_manifests" / "lgg_sample.csv"
SIDE = 128
FIELD_MM = (240, 240, 160)  # nominal: the slices carry no spacing
FILES = {"pre_path": "pre", "img_path": "flair", "late_path": "post", "mask_path": "mask"}


def stack(paths: list[Path]) -> np.ndarray:
    """Slices as (columns, rows, slices, channels), box-filtered to SIDE x SIDE."""
    slices = [np.atleast_3d(Image.open(path).resize((SIDE, SIDE), Image.Resampling.BOX)) for path in paths]
    return np.stack(slices).transpose(2, 1, 0, 3)


def convert(source: Path, target: Path) -> None:
    """One patient's slices to a NIfTI file for each sequence and for the mask."""
    masks = sorted(source.glob("*_mask.tif"), key=lambda path: int(path.stem.split("_")[-2]))
    images = stack([path.with_name(path.name.replace("_mask", "")) for path in masks])
    volumes = [*np.moveaxis(images, -1, 0), (stack(masks)[..., 0] > 127).astype(np.uint8)]
    lps = np.diag([*np.divide(FIELD_MM, images.shape[:3]) * [-1, -1, 1], 1])
    target.mkdir(parents=True, exist_ok=True)
    for name, voxels in zip(FILES.values(), volumes, strict=True):
        nibabel.Nifti1Image(voxels, lps).to_filename(target / f"{name}.nii.gz")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("slices", type=Path, help="the kaggle_3m folder")
    parser.add_argument("output", type=Path)
    arguments = parser.parse_args()

    manifest = pd.read_csv(SAMPLE)
    # A patient's folder is its ID and a date.
    folders = {path.name.rpartition("_")[0]: path for path in arguments.slices.glob("TCGA_*")}
    if missing := sorted(set(manifest["case_id"]) - set(folders)):
        parser.error(f"{arguments.slices} has no folder for {', '.join(missing)}. Give the kaggle_3m folder.")
    for case_id in manifest["case_id"]:
        convert(folders[case_id], arguments.output / case_id)
    paths = {column: manifest["case_id"] + f"/{name}.nii.gz" for column, name in FILES.items()}
    manifest.assign(**paths).to_csv(arguments.output / "manifest.csv", index=False)
    print(f"Wrote {arguments.output / 'manifest.csv'}")


if __name__ == "__main__":
    main()

import runpy
from pathlib import Path

import nibabel
import numpy as np
from PIL import Image

from medshift.cohorts.manifest import read_manifest

ROOT = Path(__file__).parents[1]


def test_lgg_slices_become_volumes_in_numeric_order_with_rows_second(tmp_path):
    source = tmp_path / "TCGA_CS_0001_19990101"
    source.mkdir()
    mask = np.zeros((256, 256), np.uint8)
    mask[:20, :100] = 255
    for number in range(1, 12):
        Image.new("RGB", (256, 256), (number, 100, 200)).save(source / f"{source.name}_{number}.tif")
        Image.fromarray(mask).save(source / f"{source.name}_{number}_mask.tif")
    runpy.run_path(ROOT / "examples/make_lgg_sample.py")["convert"](source, tmp_path)
    pre, flair, mask = (nibabel.load(tmp_path / f"{name}.nii.gz") for name in ("pre", "flair", "mask"))
    assert pre.get_fdata()[0, 0].tolist() == list(range(1, 12)) and (flair.get_fdata() == 100).all()
    assert np.argwhere(mask.get_fdata() == 1).max(axis=0).tolist() == [49, 9, 10]
    assert np.allclose(np.diag(pre.affine), [-1.875, -1.875, 160 / 11, 1])


def test_the_template_is_a_manifest():
    assert read_manifest(ROOT / "data_manifests/template.csv")["patient_id"].nunique() == 2

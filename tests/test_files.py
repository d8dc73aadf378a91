import os
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medshift.files import atomic, file_signature, safe_name
from medshift.imaging.cache import ArrayCache
from medshift.yamlfiles import read_yaml, write_yaml
from tests.helpers import blobs, save_nifti


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    (path := tmp_path / "kept.txt").write_text("old")
    with pytest.raises(OSError, match="disk full"), atomic(path) as partial:
        partial.write_text("half")
        raise OSError("disk full")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("kept.txt", "old")]


@given(st.lists(st.text("./\\%2EF a:é", min_size=1, max_size=200), min_size=2, max_size=2, unique=True))
def test_safe_names_are_distinct_single_components(texts):
    names = [safe_name(text) for text in texts]
    assert names[0] != names[1]
    assert all("/" not in name and name[0] != "." and len(name.encode()) <= 150 for name in names)


def test_a_signature_follows_contents_not_place_or_time(tmp_path):
    first = save_nifti(tmp_path / "a.nii.gz", blobs((40, 40, 40), 0).astype("u1"))
    before, times = file_signature(first), first.stat()
    assert file_signature(shutil.copy(first, tmp_path / "b.nii.gz")) == before
    save_nifti(first, blobs((40, 40, 40), 1).astype("u1"))
    os.utime(first, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert file_signature(first) != before


def test_yaml_keeps_text_as_text(tmp_path):
    content = {"folds": ["NO", "007", "1e3", "null", "a: b", "2020-01-01"], "rate": 1e-6}
    write_yaml(content, tmp_path / "a.yaml")
    assert read_yaml(tmp_path / "a.yaml") == content


def test_uncompressed_masks_that_differ_only_in_the_middle_get_their_own_keys(tmp_path):
    cache, paths = ArrayCache(tmp_path / "cache"), []
    for place in (20, 21):
        mask = np.zeros((40, 40, 40), np.uint8)
        mask[20, 20, place] = 1
        paths.append(save_nifti(tmp_path / f"{place}/mask.nii", mask))
        os.utime(paths[-1], (0, 0))  # as unpacking an archive leaves them
    assert cache.signature(paths[0]) != cache.signature(paths[1])
    assert cache.signature(shutil.copy(paths[0], tmp_path / "copy.nii")) == cache.signature(paths[0])

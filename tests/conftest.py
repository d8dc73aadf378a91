import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

from medshift.cli import main
from medshift.cohorts.datasets import read_download
from medshift.cohorts.manifest import write_manifest
from medshift.cohorts.splits import make_splits
from medshift.files import SYNTHETIC_MARKER
from medshift.phantoms.mama_mia import write_mama_mia
from medshift.tables import write_table
from tests.tasks import write_configs

# Two test workers share the cores, and the runs that they start inherit this.
os.environ["OMP_NUM_THREADS"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

TINY_EXPERIMENT = """
extends: lococv
protocols.lococv.min_test: 3
data.spacing: [4, 4, 4]
data.patch: [16, 16, 16]
model.network.channels: [8, 16]
model.network.strides: [2]
model.lr: 1e-2
model.warmup_epochs: 1
trainer.max_epochs: 3
"""


def pytest_collection_finish():
    gc.freeze()  # libraries that call gc.collect() would walk all of PyTorch each time


@pytest.fixture(scope="session")
def samples():
    """Real scans and tables, which are not ours to distribute."""
    folder = Path(os.environ.get("MEDSHIFT_SAMPLES", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("MEDSHIFT_SAMPLES does not name a folder of real samples")
    return folder


@pytest.fixture(scope="session")
def download(tmp_path_factory):
    """A 12-case phantom, with manifest.csv, splits.csv and tiny.yaml in it. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("a download")
    (folder / SYNTHETIC_MARKER).touch()
    write_mama_mia(folder, 0, {"DUKE": 4, "ISPY1": 2, "ISPY2": 2, "NACT": 4})
    manifest = read_download("mama_mia", folder, {}).manifest
    write_manifest(manifest, folder / "manifest.csv")
    write_table(make_splits(manifest, {"lococv": {"min_test": 3, "val_share": 0.3}}), folder / "splits.csv")
    (folder / "tiny.yaml").write_text(TINY_EXPERIMENT)
    return folder


@pytest.fixture
def cli(capsys):
    """Run a command in this process, check its exit status, and return all that it printed."""

    def run(*arguments, status=0):
        capsys.readouterr()
        returned = main([str(argument) for argument in arguments])
        printed = "".join(capsys.readouterr())
        assert returned == status, printed
        return printed

    return run


@pytest.fixture(scope="module")
def configs(tmp_path_factory):
    return write_configs(tmp_path_factory.mktemp("tasks"))

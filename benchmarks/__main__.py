"""`make bench`. Run it with nothing else running."""

import argparse
import tempfile
import warnings
from pathlib import Path

import gudhi
import monai
import pandas as pd

from benchmarks import data_path, mammograms, scoring, topology, waiting
from benchmarks.scans import GEOMETRIES
from medshift.console import print_table
from medshift.parallel import usable_cores

parser = argparse.ArgumentParser(prog="make bench")
parser.add_argument("--tiles", type=Path, metavar="DIR", help="real PNG images for the Betti curves")
tiles = parser.parse_args().tiles
warnings.filterwarnings("ignore", category=FutureWarning, module="monai")
rows = []
for geometry in GEOMETRIES:
    with tempfile.TemporaryDirectory() as folder:
        rows += data_path.measure(Path(folder), geometry)
for far_false_positive in (False, True):
    rows += scoring.measure(far_false_positive)
with tempfile.TemporaryDirectory() as folder:
    waits = list(waiting.measure(Path(folder, "cohort")))
    rows += mammograms.measure(Path(folder))
rows += topology.measure(tiles)
setting = f"{usable_cores()} cores, MONAI {monai.__version__}, gudhi {gudhi.__version__}"
print_table(pd.DataFrame(rows), f"Median (range), on synthetic data unless a row says real; {setting}")
print_table(pd.DataFrame(waits), "A cached training epoch of synthetic mammograms")

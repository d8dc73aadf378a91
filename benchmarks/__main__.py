"""`make bench`. Run it with nothing else running."""

import tempfile
import warnings
from pathlib import Path

import monai
import pandas as pd

from benchmarks import data_path, scoring
from benchmarks.scans import GEOMETRIES
from medshift.console import print_table
from medshift.parallel import usable_cores

warnings.filterwarnings("ignore", category=FutureWarning, module="monai")
rows = []
for geometry in GEOMETRIES:
    with tempfile.TemporaryDirectory() as folder:
        rows += data_path.measure(Path(folder), geometry)
for far_false_positive in (False, True):
    rows += scoring.measure(far_false_positive)
title = f"Median (range) on synthetic scans, {usable_cores()} cores, MONAI {monai.__version__}"
print_table(pd.DataFrame(rows), title)

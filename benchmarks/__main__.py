"""`make bench`. Run it with nothing else running."""

import argparse
import logging
import tempfile
import warnings
from pathlib import Path

import gudhi
import monai
import pandas as pd
import torch

from benchmarks import (
    augmentation,
    data_path,
    mammograms,
    network,
    quick_commands,
    scoring,
    studies,
    topology,
    waiting,
)
from medshift.console import print_table
from medshift.parallel import usable_cores
from medshift.training.precision import device_name

PARTS = {
    "lococv": lambda folder: studies.lococv(folder, options.repeats),
    "network": lambda _: network.measure(),
    "augmentation": lambda _: augmentation.measure(),
    "volumes": data_path.measure,
    "hd95": lambda _: scoring.measure(options.masks),
    "betti": lambda _: topology.measure(options.tiles),
    "topoc": lambda folder: studies.topoc(folder, options.repeats),
    "mammograms": mammograms.measure,
    "waiting": waiting.measure,
    "commands": quick_commands.measure,
}
parser = argparse.ArgumentParser(prog="make bench")
parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="default: all")
parser.add_argument("--tiles", type=Path, metavar="DIR", help="real PNG images for the Betti curves")
parser.add_argument("--masks", type=Path, metavar="DIR", help="real NIfTI masks for HD95")
parser.add_argument("--repeats", type=int, default=2, metavar="N", help="of the whole studies (default: 2)")
options = parser.parse_args()
warnings.filterwarnings("ignore", category=FutureWarning)
logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

rows = []
for part in options.only:
    print(f"Timing {part}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        rows += PARTS[part](Path(scratch))
setting = (
    f"{usable_cores()} cores, {device_name(torch.device(network.DEVICE))} in {network.PRECISION}, "
    f"torch {torch.__version__}, MONAI {monai.__version__}, gudhi {gudhi.__version__}"
)
print_table(pd.DataFrame(rows).fillna(""), f"Median (range), synthetic unless a row says real; {setting}")
if not network.GPU:
    print("There is no GPU here, so the GPU figures are unmeasured.")

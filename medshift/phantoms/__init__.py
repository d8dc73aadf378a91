"""Synthetic downloads in each dataset's real layout, for demos and tests."""

import logging
import tempfile
from pathlib import Path
from pkgutil import resolve_name

from medshift.errors import InputError
from medshift.files import SYNTHETIC_MARKER
from medshift.options import choose

logger = logging.getLogger(__name__)
_MODULES = {
    "mama_mia": ["mama_mia", "mama_mia_shifted", "mama_mia_identical"],
    "cbis_ddsm": ["cbis_ddsm", "cbis_ddsm_kaggle"],
    "cmmd": ["cmmd"],
    "inbreast": ["inbreast"],
    "tommy": ["tommy"],
    "mammography": ["mammography", "mammography_xor"],
    "breakhis": ["breakhis"],
    "ubc_ocean": ["ubc_ocean", "ubc_ocean_tiles"],
}
# By name, so that a command imports only the phantom that it writes.
PHANTOMS = {name: f"{__name__}.{module}:write_{name}" for module, names in _MODULES.items() for name in names}


def write_phantom(dataset: str, folder: Path, seed: int = 0) -> None:
    """Write the dataset's phantom into a new or empty folder. The same seed gives the same scans."""
    write = resolve_name(choose(PHANTOMS, dataset, "dataset"))
    if seed < 0:
        raise InputError("The seed must be 0 or more.")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty. Give a new folder.")
    folder.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.absolute().parent, prefix=".phantom-") as scratch:
        # The folder appears whole or not at all, so an interrupted demo never finds half a cohort.
        partial = Path(scratch, "phantom")
        partial.mkdir()
        (partial / SYNTHETIC_MARKER).write_text(
            "These images are synthetic. While this file is here, medshift labels their results as such.\n"
        )
        write(partial, seed)
        if folder.exists():
            for entry in partial.iterdir():
                entry.rename(folder / entry.name)
        else:
            partial.rename(folder)
    logger.info(f"Wrote a synthetic {dataset} cohort to {folder}")

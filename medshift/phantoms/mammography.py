"""Synthetic folders that hold all four mammography downloads."""

from collections.abc import Mapping
from pathlib import Path

from medshift.phantoms.cbis_ddsm import write_cbis_ddsm
from medshift.phantoms.cmmd import write_cmmd
from medshift.phantoms.inbreast import write_inbreast
from medshift.phantoms.tommy import write_tommy

_WRITERS = {
    "cbis_ddsm": write_cbis_ddsm,
    "cmmd": write_cmmd,
    "inbreast": write_inbreast,
    "tommy": write_tommy,
}
_SIZES = {"cbis_ddsm": 100, "cmmd": 100, "inbreast": 48, "tommy": 160}
_XOR_SIZES = {"cbis_ddsm": 160, "cmmd": 160, "inbreast": 64, "tommy": 224}


def write_mammography(folder: Path, seed: int, sizes: Mapping[str, int] = _SIZES) -> None:
    """The demo cohort. `sizes` counts each dataset's usable breasts."""
    for name, size in sizes.items():
        _WRITERS[name](folder / name, seed, size)


def write_mammography_xor(folder: Path, seed: int, sizes: Mapping[str, int] = _XOR_SIZES) -> None:
    """A cohort that no single view can classify: malignant when exactly one view has a bright mark.

    The four combinations are equally common in each domain if its size is a multiple of 4 (TOMMY: 8).
    """
    for name, size in sizes.items():
        _WRITERS[name](folder / name, seed, size, xor=True)

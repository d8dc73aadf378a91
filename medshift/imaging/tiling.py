"""A cohort of slides as a cohort of tiles."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from medshift.cohorts.manifest import Cohort, checked_cohort
from medshift.imaging.slides import Tiling, is_tiled, tile_slides
from medshift.options import explained


def tiled(slides: Cohort, cache: Path, options: Mapping[str, Any], write: bool = True) -> Cohort:
    """Without `write`, slides that are not all tiled yet come back as they are."""
    with explained("tiling", [field.name for field in fields(Tiling)]):
        tiling = Tiling(**options)
    folder = cache / "tiles"
    if not (write or is_tiled(slides.manifest, folder, tiling)):
        return slides
    return checked_cohort(tile_slides(slides.manifest, folder, tiling), folder, slides.left_out)

"""A folder that holds one or more mammography downloads, as one table of breasts."""

import logging
from functools import partial
from pathlib import Path

import pandas as pd

from medshift.cohorts.breasts import survey
from medshift.cohorts.cbis_ddsm import CBIS_SIGNS, read_cbis_ddsm
from medshift.cohorts.cmmd import CMMD_SIGNS, read_cmmd
from medshift.cohorts.inbreast import INBREAST_SIGNS, read_inbreast
from medshift.cohorts.tommy import TOMMY_SIGNS, read_tommy
from medshift.errors import InputError, some

logger = logging.getLogger(__name__)


def read_mammography(root: Path, inbreast_paper_rule: bool = False, tommy_seed: int = 0) -> pd.DataFrame:
    """The breasts of each download whose tables or images are within five levels of `root`.

    Args:
        root: A download, or a folder that holds several, under any names.
        inbreast_paper_rule: `paper_rule` of `read_inbreast`.
        tommy_seed: `seed` of `read_tommy`.
    """
    datasets = {
        "CBIS-DDSM (its four case_description tables)": (CBIS_SIGNS, partial(read_cbis_ddsm)),
        "CMMD (CMMD_clinicaldata_revision.xlsx)": (CMMD_SIGNS, partial(read_cmmd)),
        "INbreast (INbreast.csv)": (INBREAST_SIGNS, partial(read_inbreast, paper_rule=inbreast_paper_rule)),
        "TOMMY (tommy.csv or tommy.xlsx)": (TOMMY_SIGNS, partial(read_tommy, seed=tommy_seed)),
    }
    names = {path.name.lower() for path in survey(root)}
    present = {
        dataset: read
        for dataset, (signs, read) in datasets.items()
        if any(sign.fullmatch(name) for sign in signs for name in names)
    }
    if not present:
        raise InputError(
            f"{root} holds none of {some(datasets)}. Give a folder that does, or a manifest file."
        )
    if absent := [dataset for dataset in datasets if dataset not in present]:
        logger.warning(f"Not found in {root}: {some(absent)}.")
    return pd.concat([read(root) for read in present.values()], ignore_index=True).fillna("")

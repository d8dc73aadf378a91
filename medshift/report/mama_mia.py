"""The figures published in "Domain Shift in Breast DCE-MRI Tumor Segmentation: A Balanced LoCoCV Study on
the MAMA-MIA Dataset" (its Tables 2 to 5), and when ours may stand beside them."""

from typing import Any

from medshift.cohorts.mama_mia import CASE_ID
from medshift.report.studies import Section
from medshift.report.tables import Published

_ARMS = ("1ch", "3ch")
_CENTERS = {"DUKE", "ISPY2", "NACT"}
_CASES_IN_PAPER = 1454
_TEST_SIZES = {
    "lococv": {"ALL": 192, "DUKE": 64, "ISPY2": 64, "NACT": 64},
    "random": {"ALL": 200, "DUKE": 40, "ISPY2": 154, "NACT": 6},
}
# Mean, then SD and median where the paper gives them, for 1ch and for 3ch.
_FIGURES: dict[str, dict[tuple[str, str], tuple[tuple[float, ...], ...]]] = {
    "lococv": {
        ("dice", "ALL"): ((0.451, 0.326), (0.442, 0.326)),
        ("dice", "DUKE"): ((0.402, 0.356), (0.433, 0.354)),
        ("dice", "ISPY2"): ((0.469, 0.318), (0.413, 0.322)),
        ("dice", "NACT"): ((0.481, 0.295), (0.480, 0.295)),
        ("hd95_detected_mm", "ALL"): ((41.26, 38.64), (43.13, 36.36)),
        ("hd95_detected_mm", "DUKE"): ((54.89, 48.34), (51.62, 44.99)),
        ("hd95_detected_mm", "ISPY2"): ((41.23, 34.98), (45.71, 33.26)),
        ("hd95_detected_mm", "NACT"): ((28.95, 26.06), (32.71, 26.71)),
    },
    "random": {
        ("dice", "DUKE"): ((0.446, 0.380), (0.528, 0.344)),
        ("dice", "ISPY2"): ((0.687, 0.276), (0.729, 0.237)),
        ("dice", "NACT"): ((0.595, 0.318), (0.596, 0.282)),
        ("hd95_detected_mm", "DUKE"): ((21.34, 32.57), (32.52, 42.40)),
        ("hd95_detected_mm", "ISPY2"): ((17.64, 23.69), (16.39, 24.28)),
        ("hd95_detected_mm", "NACT"): ((23.95, 20.34), (18.36, 19.38)),
        ("iou", "DUKE"): ((0.360,), (0.410,)),
        ("iou", "ISPY2"): ((0.615,), (0.644,)),
        ("iou", "NACT"): ((0.495,), (0.504,)),
        ("sensitivity", "DUKE"): ((0.700,), (0.725,)),
        ("sensitivity", "ISPY2"): ((0.815,), (0.825,)),
        ("sensitivity", "NACT"): ((0.735,), (0.744,)),
        ("precision", "DUKE"): ((0.470,), (0.497,)),
        ("precision", "ISPY2"): ((0.720,), (0.752,)),
        ("precision", "NACT"): ((0.615,), (0.629,)),
        ("dice", "ALL"): ((0.662, 0.260, 0.780), (0.695, 0.253, 0.798)),
        ("iou", "ALL"): ((0.552, 0.258, 0.640), (0.581, 0.255, 0.664)),
        ("sensitivity", "ALL"): ((0.792, 0.215, 0.882), (0.805, 0.207, 0.894)),
        ("precision", "ALL"): ((0.657, 0.292, 0.775), (0.681, 0.287, 0.793)),
    },
}


def published(section: Section) -> Published:
    """The paper's figures, if the section tests real MAMA-MIA cases from the paper's three centers."""
    manifest = section.study.manifest
    comparable = (
        not section.synthetic
        and (section.role, section.domain) == ("test", "center_id")
        and len(manifest) >= _CASES_IN_PAPER
        and all(map(CASE_ID.fullmatch, manifest["case_id"]))
        and set(manifest["center_id"]) == _CENTERS
    )
    figures: dict[tuple[str, str, str], dict[str, Any]] = {}
    for (measure, center), by_arm in _FIGURES.get(section.protocol, {}).items() if comparable else ():
        for label, (_, arm) in section.arms.items():
            if arm in _ARMS:
                values = dict(zip(("value", "sd", "median"), by_arm[_ARMS.index(arm)], strict=False))
                figures[label, center, measure] = {**values, "n": _TEST_SIZES[section.protocol][center]}
    return figures


def departures(section: Section) -> str:
    """The caption's account of why our figures need not match the published ones."""
    return (
        " Published rows are from 'Domain Shift in Breast DCE-MRI Tumor Segmentation: A Balanced LoCoCV "
        "Study on the MAMA-MIA Dataset'. Where we differ: the splits are our own, with ISPY1 as ISPY2; the "
        "U-Net's widths and the late phase are our choice; training patches are random unless data.crop is "
        "center, where the paper takes a central crop; and masks are scored on each scan's original grid."
    ) + " The paper's pooled Dice does not match its own rows, which weight to 0.636 and 0.685." * (
        section.protocol == "random"
    )

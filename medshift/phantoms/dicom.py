"""Writing small, valid DICOM mammograms."""

from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.uid import DigitalMammographyXRayImageStorageForPresentation, JPEG2000Lossless

_VIEW_CODES = {"CC": ("399162004", "cranio-caudal"), "MLO": ("399368009", "medio-lateral oblique")}


def write_dicom(
    path: Path,
    picture: np.ndarray,
    bits: int,
    generator: np.random.Generator,
    *,
    monochrome1: bool = False,
    jpeg2000: bool = False,
    **tags: object,
) -> None:
    """Store a picture that runs from 0 (black) to 1 (white). `tags` are DICOM keywords."""
    stored = np.rint((1 - picture if monochrome1 else picture) * (2**bits - 1))
    dataset = Dataset()
    dataset.SOPClassUID = DigitalMammographyXRayImageStorageForPresentation
    dataset.SOPInstanceUID = new_uid(generator)
    dataset.Modality = "MG"
    dataset.ImageComments = "synthetic (medshift phantom)"
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    dataset.set_pixel_data(
        stored.astype(np.uint8 if bits == 8 else np.uint16, order="C"),
        "MONOCHROME1" if monochrome1 else "MONOCHROME2",
        bits,
        generate_instance_uid=False,
    )
    if jpeg2000:
        dataset.compress(JPEG2000Lossless, generate_instance_uid=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


def new_uid(generator: np.random.Generator) -> str:
    """A UID under the root that the standard keeps for random numbers."""
    return f"2.25.{generator.integers(10**17, 10**18)}"


def view_code(view: str) -> list[Dataset]:
    """The ViewCodeSequence of CC or MLO."""
    code = Dataset()
    code.CodeValue, code.CodeMeaning = _VIEW_CODES[view]
    code.CodingSchemeDesignator = "SCT"
    return [code]

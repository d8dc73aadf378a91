"""How a DICOM header turns stored values into brightness (PS3.3 C.11)."""

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut
from scipy.special import expit


def displayed(stored: np.ndarray, header: Dataset) -> np.ndarray:
    """The brightness of each stored value, in arbitrary units: modality LUT, VOI, then any inversion.

    pydicom's own VOI step is not used: it wraps the indices of a long 8-bit table, and a negative
    rescale slope turns its window upside down.
    """
    values = apply_modality_lut(stored, header).astype(np.float64)
    if header.get("VOILUTSequence"):
        values = _looked_up(values, header)
    elif header.get("WindowCenter") is not None and header.get("WindowWidth") is not None:
        values = _windowed(values, header)
    # A MONOCHROME1 mammogram also says INVERSE. Both describe the same single inversion.
    inverted = (
        header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE"
    )
    return -values if inverted else values


def padding_range(header: Dataset) -> tuple[int, int] | None:
    """The lowest and highest stored values that mean "not part of the image"."""
    ends = [header.get("PixelPaddingValue"), header.get("PixelPaddingRangeLimit")]
    given = [end for end in ends if end is not None]
    return (min(given), max(given)) if given else None


def _looked_up(values: np.ndarray, header: Dataset) -> np.ndarray:
    item = header.VOILUTSequence[0]
    entries, first, _ = item.LUTDescriptor
    table = item.LUTData
    if isinstance(table, bytes):
        word = "<u2" if header.file_meta.TransferSyntaxUID.is_little_endian else ">u2"
        table = np.frombuffer(table, np.uint8 if len(table) == entries else word)
    return np.asarray(table, np.float64).take(np.rint(values - first).astype(np.intp), mode="clip")


def _windowed(values: np.ndarray, header: Dataset) -> np.ndarray:
    # Of several windows, the first is the default.
    center, width = (float(np.ravel(header.get(name))[0]) for name in ("WindowCenter", "WindowWidth"))
    function = header.get("VOILUTFunction") or "LINEAR"
    if function == "LINEAR":
        center, width = center - 0.5, width - 1
    if width <= 0 or function not in ("LINEAR", "LINEAR_EXACT", "SIGMOID"):
        raise ValueError(f"a {function} window of width {header.WindowWidth} shows no picture")
    offsets = (values - center) / width
    return expit(4 * offsets) if function == "SIGMOID" else offsets.clip(-0.5, 0.5)

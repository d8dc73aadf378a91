"""The real CBIS-DDSM and CMMD trees, rebuilt from their tables and listings with tiny stand-in images."""

import io
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from pydicom import Dataset

from medshift.phantoms.dicom import view_code

CBIS_LAYOUTS = ("tcia", "tcia_classic", "kaggle")
_SIDE = 16
_CMMD_FIRST = 10**5  # so that no stand-in is also one of CBIS's


def build_cbis(samples, folder, layout):
    """Every film that the tables list, and a twentieth of the crop and mask series.

    `tcia` has descriptive folder names and metadata.csv, and `tcia_classic` has UIDs and no metadata.csv.
    """
    assert layout in CBIS_LAYOUTS
    source, folder = Path(samples, "cbis_ddsm"), Path(folder)
    tables = folder / "csv" if layout == "kaggle" else folder
    tables.mkdir(parents=True, exist_ok=True)
    rows = pd.concat(
        pd.read_csv(shutil.copyfile(table, tables / table.name))
        for table in sorted(source.glob("*_case_description_*.csv"))
    )
    locations = pd.read_csv(source / "metadata.csv", index_col="Series UID")["File Location"].to_dict()
    if layout == "tcia":
        shutil.copyfile(source / "metadata.csv", folder / "metadata.csv")
    listed = {*rows["image file path"], *rows["ROI mask file path"][::20].str.strip()}
    for number, path in enumerate(sorted(listed)):
        subject, study, series, name = path.split("/")
        if layout == "kaggle":
            write_stand_in(folder / "jpeg" / series / "1-001.jpg", number)
        elif layout == "tcia_classic":
            write_stand_in(folder / "CBIS-DDSM" / subject / study / series / name, number)
        else:
            # The sample's metadata.csv comes from a download that lost two series.
            place = locations.get(series, f"CBIS-DDSM/{subject}/08-07-2016-DDSM-NA/1.000000-full mammogram")
            write_stand_in(folder / place.replace("\\", "/") / "1-1.dcm", number)
    return folder


def build_cmmd(samples, folder):
    """All 5202 files, with the side and view that their real headers hold."""
    source, folder = Path(samples, "cmmd"), Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("CMMD_clinicaldata_revision.xlsx", "metadata.csv"):
        shutil.copyfile(source / name, folder / name)
    headers = pd.read_csv(source / "dicom_headers.csv", index_col="image_id").to_dict("index")
    for number, line in enumerate((source / "file_listing.txt").read_text().splitlines(), _CMMD_FIRST):
        path = folder / line
        header = headers[f"{path.parts[-4]}_{path.stem}"]
        view = {"cranio-caudal": "CC", "medio-lateral oblique": "MLO"}[header["CodeMeaning"]]
        write_stand_in(path, number, header["laterality"], view)
    return folder


def write_stand_in(path, number, side="L", view="CC"):
    """A DICOM, JPEG or PNG file of noise on black that differs for each `number`."""
    pixels = np.zeros((_SIDE, _SIDE), np.uint8)
    pixels[2:-2, :10] = np.random.default_rng(number).integers(100, 256, (_SIDE - 4, 10))
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".dcm":
        path.write_bytes(_dicom_header(side, view) + pixels.tobytes())
    else:
        Image.fromarray(pixels).save(path)


@cache
def _dicom_header(side, view):
    """All that precedes the pixels. Encoding it once makes thousands of files quick to write."""
    dataset = Dataset()
    dataset.SOPClassUID = "1.2.840.10008.5.1.4.1.1.1.2"
    dataset.ImageLaterality = side
    dataset.ViewCodeSequence = view_code(view)
    dataset.set_pixel_data(np.zeros((_SIDE, _SIDE), np.uint8), "MONOCHROME2", 8)
    encoded = io.BytesIO()
    dataset.save_as(encoded, enforce_file_format=True)
    return encoded.getvalue()[: -(_SIDE**2)]

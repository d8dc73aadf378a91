"""Preparing a full-size mammogram, from the file to the network's input."""

from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import pydicom
import torch
from monai import transforms
from pydicom.pixels import apply_modality_lut, apply_voi_lut

from benchmarks.timing import Row, compare
from medshift.imaging.mammograms import prepare_mammogram
from medshift.imaging.pictures import read_picture

SHAPE, SIZE = (4000, 3000), (512, 512)


def measure(folder: Path) -> Iterator[Row]:
    path = folder / "mammogram.dcm"
    _write_mammogram(path)
    crop, flip = transforms.CropForeground(), transforms.Flip(1)
    shrink = transforms.Resize(max(SIZE), size_mode="longest", mode="area")
    finish = transforms.Compose([transforms.ScaleIntensity(), transforms.SpatialPad(SIZE, method="end")])

    def ours() -> np.ndarray:
        return prepare_mammogram(read_picture(path), SIZE)

    def peer() -> np.ndarray:
        """It does less: nothing here would remove a label, a border or haze."""
        header = pydicom.dcmread(path)
        shown = apply_voi_lut(apply_modality_lut(header.pixel_array, header), header)
        image = shrink(crop(torch.from_numpy(shown.astype(np.float32))[None]))
        left, right = image.chunk(2, dim=2)
        return finish(flip(image) if right.sum() > left.sum() else image)[0].numpy().astype(np.float16)

    threads = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    try:
        # Our crop leaves a margin of a pixel or two of the result, and PyTorch averages whole pixels.
        np.testing.assert_allclose(ours(), peer(), atol=0.05)
        assert np.abs(ours() - peer()).mean(dtype=np.float64) < 0.003
        work = f"Prepare a {SHAPE[0]}x{SHAPE[1]} mammogram, one thread"
        row = compare(work, ours, peer, 7, 2, peer_name="pydicom + MONAI")
    finally:
        torch.set_num_threads(threads[0])
        cv2.setNumThreads(threads[1])
    yield row


def _write_mammogram(path: Path) -> None:
    """An uncompressed 16-bit right breast with a window, whose box is three quarters of the picture."""
    rows, columns = np.ogrid[: SHAPE[0], : SHAPE[1]]
    thickness = (1 - ((rows - 2000) / 2400) ** 2 - ((columns - SHAPE[1]) / 2250) ** 2).clip(min=0)
    glands = 0.8 + 0.15 * np.sin(rows / 130) * np.sin(columns / 170)
    grain = np.random.default_rng(0).normal(1, 0.02, SHAPE)
    header = pydicom.Dataset()
    header.SOPClassUID = pydicom.uid.DigitalMammographyXRayImageStorageForPresentation
    header.set_pixel_data((60_000 * thickness * glands * grain).astype(np.uint16), "MONOCHROME2", 16)
    header.WindowCenter, header.WindowWidth = 30_000, 60_000
    header.save_as(path, enforce_file_format=True)

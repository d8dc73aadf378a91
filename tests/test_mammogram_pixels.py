from concurrent.futures import ThreadPoolExecutor

import cv2
import gdcm
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import apply_modality_lut, apply_voi_lut

from medshift.errors import InputError
from medshift.imaging.mammograms import prepare_mammogram
from medshift.imaging.pictures import WHITE, read_picture

SIZE = (64, 64)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("pictures")


def breast(shape=(190, 150), seed=0):
    """An 8-bit half ellipse on the left edge, 0.8 of the height tall and 0.6 of the width deep."""
    rows, columns = np.ogrid[-1 : 1 : shape[0] * 1j, 0 : 1 : shape[1] * 1j]
    thickness = (1 - (rows / 0.8) ** 2 - (columns / 0.6) ** 2).clip(min=0) ** 0.3
    return (thickness * np.random.default_rng(seed).uniform(150, 190, shape)).astype(np.uint8)


def dicom(path, pixels, photometric="MONOCHROME2", bits=None, syntax=None, **tags):
    header = pydicom.Dataset()
    header.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    header.set_pixel_data(np.ascontiguousarray(pixels), photometric, bits or 8 * pixels.itemsize)
    header.update(tags)
    if syntax:
        header.compress(syntax)
    header.save_as(path, enforce_file_format=True)
    return path


def jpeg_2000(path, pixels, **options):
    return dicom(path, pixels, syntax=pydicom.uid.JPEG2000Lossless, **options)


def lossless_jpeg(path, pixels):
    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(dicom(path, pixels)))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(path))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()
    assert pydicom.dcmread(path).file_meta.TransferSyntaxUID == pydicom.uid.JPEGLosslessSV1
    return path


def pillow(path, pixels, kind="PNG", mode=None):
    Image.fromarray(pixels).convert(mode).save(path, kind)
    return path


def deep_colour_png(path, pixels):
    path.write_bytes(cv2.imencode(".png", np.dstack([pixels] * 3))[1])
    return path


def twelve(grey):
    return grey.astype(np.uint16) * 16


def prepared(folder, pixels, size=SIZE, **tags):
    return prepare_mammogram(read_picture(dicom(folder / "picture", pixels, **tags)), size)


def brightness(path):
    picture = read_picture(path)
    return picture.table[picture.codes] / WHITE


def stretched(values):
    return (values - values.min()) / np.ptp(values)


ENCODINGS = {
    "MONOCHROME1": lambda path, grey: dicom(path, 4095 - twelve(grey), "MONOCHROME1", 12),
    "MONOCHROME1 and INVERSE": lambda path, grey: dicom(
        path, ~grey, "MONOCHROME1", PresentationLUTShape="INVERSE"
    ),
    "INVERSE": lambda path, grey: dicom(path, ~grey, PresentationLUTShape="INVERSE"),
    "12-bit": lambda path, grey: dicom(path, twelve(grey), bits=12),
    "16-bit": lambda path, grey: dicom(path, grey * np.uint16(257)),
    "signed": lambda path, grey: dicom(path, grey.astype(np.int16) - 100),
    "negative slope": lambda path, grey: dicom(
        path, ~grey, RescaleSlope=-2, RescaleIntercept=510, WindowCenter=256.5, WindowWidth=513
    ),
    "empty window": lambda path, grey: dicom(path, grey, WindowCenter=None, WindowWidth=None),
    "JPEG 2000": lambda path, grey: jpeg_2000(path, twelve(grey), bits=12),
    "8-bit JPEG 2000": jpeg_2000,
    "signed JPEG 2000": lambda path, grey: jpeg_2000(path, grey.astype(np.int16) - 100),
    "lossless JPEG": lambda path, grey: lossless_jpeg(path, twelve(grey)),
    "PNG": pillow,
    "16-bit PNG": lambda path, grey: pillow(path, twelve(grey)),
    "RGB PNG": lambda path, grey: pillow(path, grey, mode="RGB"),
    "RGBA PNG": lambda path, grey: pillow(path, grey, mode="RGBA"),
    "palette PNG": lambda path, grey: pillow(path, grey, mode="P"),
    "16-bit RGB PNG": lambda path, grey: deep_colour_png(path, twelve(grey)),
    "16-bit PGM": lambda path, grey: pillow(path, twelve(grey), "PPM"),
    "big-endian TIFF": lambda path, grey: pillow(path, twelve(grey).astype(">u2"), "TIFF"),
    "float TIFF": lambda path, grey: pillow(path, grey / np.float32(256), "TIFF"),
}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_every_encoding_gives_the_same_input_mirrored_or_not(folder, encoding):
    grey = breast((191, 150))
    for stored in (grey, grey[:, ::-1]):
        picture = read_picture(ENCODINGS[encoding](folder / "no suffix", stored))
        np.testing.assert_array_equal(prepare_mammogram(picture, SIZE), prepared(folder, grey))


def test_lossy_jpeg_gives_nearly_the_same_input(folder):
    picture = read_picture(pillow(folder / "lossy.jpg", breast(), "JPEG"))
    assert np.abs(prepare_mammogram(picture, SIZE) - prepared(folder, breast())).mean() < 0.02


def test_threads_decode_the_stored_values(folder):
    stored = [twelve(breast(seed=seed)) for seed in range(9)]
    writers = [jpeg_2000, lossless_jpeg, pillow] * 3
    paths = [write(folder / f"{index}", stored[index]) for index, write in enumerate(writers)]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal([picture.pixels for picture in pool.map(read_picture, paths)], stored)


sides = st.integers(1, 40)
any_pixels = arrays(np.uint8, st.tuples(sides, sides)).filter(np.ptp)
any_breast = st.builds(breast, st.tuples(st.integers(8, 900), st.integers(8, 500)), st.integers(0, 9))


@given(any_pixels | any_breast, st.tuples(sides, sides))
def test_any_picture_and_its_mirror_give_one_valid_array(folder, pixels, size):
    result = prepared(folder, pixels, size)
    assert (result.shape, result.dtype) == (size, np.float16)
    assert result.min() >= 0 and result.max() == 1
    np.testing.assert_array_equal(prepared(folder, pixels[:, ::-1], size), result)


@given(any_breast)
def test_the_chest_wall_ends_on_the_left(folder, pixels):
    result = prepared(folder, pixels[:, ::-1], pixels.shape)
    heights = np.trim_zeros((result > 0.3).sum(axis=0), "b")
    assert heights[0] > heights[-1]


RAMP = np.arange(4096, dtype=np.uint16).reshape(64, 64)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_windows_agree_with_pydicom(folder, function, photometric):
    tags = {"WindowCenter": [900, 5], "WindowWidth": [300, 9], "RescaleSlope": 0.5, "RescaleIntercept": -7}
    header = pydicom.dcmread(path := dicom(folder / "a", RAMP, photometric, VOILUTFunction=function, **tags))
    expected = stretched(apply_voi_lut(apply_modality_lut(RAMP, header), header))
    expected = 1 - expected if photometric == "MONOCHROME1" else expected
    np.testing.assert_allclose(brightness(path), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("sequence", "bits", "vr"),
    [("VOILUTSequence", 8, "US"), ("VOILUTSequence", 16, "OW"), ("ModalityLUTSequence", 16, "OW")],
)
def test_lookup_tables_apply(folder, sequence, bits, vr):
    table = (np.linspace(0, 1, 1000) ** 2 * (2**bits - 1)).astype("<u2")
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [1000, 500, bits])
    item.add_new("LUTData", vr, table.tobytes() if vr == "OW" else table.tolist())
    expected = stretched(np.interp(RAMP, np.arange(500, 1500), table))
    np.testing.assert_allclose(
        brightness(dicom(folder / "a", RAMP, **{sequence: [item]})), expected, atol=1e-5
    )


def test_bright_padding_is_background(folder):
    padded = twelve(breast())
    padded[:, 100:], padded[:8] = 4095, 4090
    header = pydicom.dcmread(path := dicom(folder / "padded", padded))
    header.add_new("PixelPaddingValue", "US", 4095)
    header.add_new("PixelPaddingRangeLimit", "US", 4090)
    header.save_as(path)
    np.testing.assert_allclose(brightness(path), stretched(breast()), atol=1e-5)


def test_background_is_black_under_a_sigmoid_window(folder):
    result = prepared(folder, breast(), WindowCenter=128, WindowWidth=256, VOILUTFunction="SIGMOID")
    background = prepared(folder, breast()) == 0
    assert background.mean() > 0.4
    assert not result[background].any()


def test_the_crop_keeps_the_whole_breast_and_its_proportions(folder):
    pixels = breast((1000, 800))
    result = prepared(folder, pixels, (100, 100))
    left, top, width, height = cv2.boundingRect((result > 0).astype(np.uint8))
    assert left == 0 and top <= 1 and height >= 98
    assert width / height == pytest.approx((0.6 * 800) / (0.8 * 1000), abs=0.02)
    assert (result > 0).sum() == pytest.approx(np.pi / 4 * width * height, rel=0.03)


def test_labels_borders_and_haze_are_removed(folder):
    clean = breast((380, 300))
    film = (clean + np.random.default_rng(0).normal(25, 1, clean.shape)).astype(np.uint8)
    film[30:70, 200:280] = film[:12] = film[-9:] = film[:, -15:] = 255
    result, expected = prepared(folder, film), prepared(folder, clean)
    assert np.abs(result - expected).mean() < 0.015
    assert not result[cv2.dilate((expected > 0).astype(np.uint8), np.ones((3, 3))) == 0].any()


def test_a_border_along_the_chest_wall_is_removed(folder):
    film = np.pad(breast(), ((0, 0), (6, 0)), constant_values=255)
    assert np.abs(prepared(folder, film) - prepared(folder, breast())).mean() < 0.02


def test_a_mass_in_fat_as_dark_as_air_is_kept(folder):
    pixels = breast()
    pixels[75:115, 55:] = 0
    pixels[90:100, 68:78] = 255
    result = prepared(folder, pixels, (160, 160))
    assert (result > 0.9).sum() >= 80


@pytest.mark.parametrize("seed", range(4))
def test_a_picture_full_of_tissue_is_kept_whole(folder, seed):
    texture = cv2.GaussianBlur(np.random.default_rng(seed).normal(size=SIZE), (0, 0), 2)
    pixels = (stretched(texture + np.linspace(0.15, 0, 64)) * 4000).astype(np.uint16)
    # An even, dark corner passes for air, which costs the darkest few percent of the range.
    np.testing.assert_allclose(prepared(folder, pixels), stretched(pixels), atol=0.05)


def test_shrinking_averages_fine_detail(folder):
    stripes = np.tile(np.uint8([0, 200, 200]), (192, 64))
    assert prepared(folder, stripes).min() > 0.99


def test_a_real_lesion_crop_is_kept_whole(samples):
    path = samples / "cbis_ddsm" / "lesion_crop.dcm"
    stored = pydicom.dcmread(path).pixel_array
    result = prepare_mammogram(read_picture(path), stored.shape)
    assert min(np.abs(side - stretched(stored)).max() for side in (result, result[:, ::-1])) < 1e-3


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])


def cut_stream_short(path):
    header = pydicom.dcmread(path)
    header.PixelData = encapsulate([next(generate_frames(header.PixelData))[:3000]])
    header.save_as(path)


def two_pages(path):
    Image.fromarray(breast()).save(path, "TIFF", save_all=True, append_images=[Image.fromarray(breast())])


BAD_FILES = {
    "missing": (lambda path: None, "No such file"),
    "empty": (lambda path: path.touch(), "cannot identify"),
    "short DICOM": (lambda path: cut_short(dicom(path, breast())), "less than expected"),
    "short JPEG 2000": (lambda path: cut_short(jpeg_2000(path, breast())), "cut short"),
    "short JPEG 2000 stream": (lambda path: cut_stream_short(jpeg_2000(path, breast())), "Unable to decode"),
    "short lossless stream": (
        lambda path: cut_stream_short(lossless_jpeg(path, breast())),
        "Unable to decode",
    ),
    "short PNG": (lambda path: cut_short(pillow(path, breast())), "truncated"),
    "short JPEG": (lambda path: cut_short(pillow(path, breast(), "JPEG")), "truncated"),
    "frames": (lambda path: dicom(path, np.stack([breast()] * 3)), "3 frames"),
    "pages": (two_pages, "2 frames"),
    "colour": (lambda path: dicom(path, np.dstack([breast()] * 3), "RGB"), "colour"),
    "constant": (lambda path: pillow(path, np.full((8, 8), 7, np.uint8)), "every pixel is 7"),
    "window misses": (lambda path: dicom(path, breast(), WindowCenter=900, WindowWidth=9), "constant"),
    "no width": (lambda path: dicom(path, breast(), WindowCenter=9, WindowWidth=0), "width 0"),
    "NaN": (lambda path: pillow(path, np.float32([[0, np.nan]]), "TIFF"), "not finite"),
}


@pytest.mark.filterwarnings("ignore:End of file")
@pytest.mark.parametrize("fault", BAD_FILES)
def test_a_bad_file_is_named_with_its_fault_and_cure(tmp_path, fault):
    write, reason = BAD_FILES[fault]
    write(tmp_path / "scan")
    with pytest.raises(InputError, match=rf"scan cannot be used: .*{reason}.*Download it again"):
        read_picture(tmp_path / "scan")

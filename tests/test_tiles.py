import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import pyvips
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pydantic import TypeAdapter, ValidationError
from scipy import stats

from benchmarks.slides import write_slide
from medshift.errors import InputError
from medshift.imaging import slides as slides_module
from medshift.imaging.bands import MemoryBudget, read_bands
from medshift.imaging.slides import Tiling, is_tiled, tile_slides, tissue_share
from medshift.imaging.tiles import network_input, read_tile

PINK = (220, 130, 190)
SMALL = Tiling(size=16)


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def tissue(height, width):
    return noise(height, width, 3) // 2 + 40


def save(path, pixels, **options):
    image = pyvips.Image.new_from_array(pixels)
    names = {np.uint8: ("b-w", "srgb"), np.uint16: ("grey16", "rgb16")}[pixels.dtype.type]
    image.copy(interpretation=names[image.bands > 2]).write_to_file(path, **options)
    return path


def truncate(path, share=0.6):
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    return path


def manifest(*paths, **columns):
    cases = {"case_id": [path.stem for path in paths], "center_id": "A", "slide_path": list(map(str, paths))}
    return pd.DataFrame({**cases, **columns})


def whole_slide(path):
    return np.vstack([band.copy() for band in read_bands(str(path), 20, MemoryBudget())])


@pytest.mark.parametrize("suffix", ["png", "tif"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("bands", [1, 3, 4])
def test_pixels_survive_and_transparency_is_white(tmp_path, suffix, dtype, bands):
    pixels, white = noise(45, 7, bands, dtype=dtype), np.iinfo(dtype).max
    expected = np.broadcast_to(pixels[..., :3], (45, 7, 3)).copy()
    if bands == 4:
        pixels[..., 3] = white
        pixels[0, :, 3], expected[0] = 0, white
    path = save(tmp_path / f"tile.{suffix}", pixels)
    np.testing.assert_array_equal(read_tile(path), expected, strict=True)
    np.testing.assert_allclose(whole_slide(path), expected / white * 255, atol=1)


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("1", 0, "png", (0, 0, 0)),
        ("LA", (55, 51), "png", (215, 215, 215)),
        ("RGBA", (0, 100, 255, 51), "png", (204, 224, 255)),
        ("P", PINK, "png", PINK),
        ("CMYK", (35, 125, 65, 0), "tif", PINK),
        ("CMYK", (35, 125, 65, 0), "jpg", PINK),
    ],
)
def test_blank_tiles_in_other_modes(tmp_path, mode, colour, suffix, expected):
    Image.new(mode, (5, 3), colour).save(path := tmp_path / f"tile.{suffix}", quality=100)
    np.testing.assert_array_equal(read_tile(path), np.full((3, 5, 3), expected, np.uint8), strict=True)
    if mode == "CMYK":  # libvips takes inks through a printer's profile, so they give another pink
        red, green, blue = whole_slide(path)[0, 0]
        assert red > blue > green
    else:
        np.testing.assert_array_equal(whole_slide(path), read_tile(path))


def test_a_transparent_palette_entry_is_white(tmp_path):
    Image.new("P", (2, 2), PINK).save(path := tmp_path / "tile.png", transparency=0)
    assert read_tile(path).min() == whole_slide(path).min() == 255


@pytest.mark.parametrize("share", [0, 0.01, 0.6, 0.98])
@pytest.mark.parametrize(
    ("suffix", "dtype"), [("png", np.uint8), ("png", np.uint16), ("jpg", np.uint8), ("tif", np.uint8)]
)
@pytest.mark.parametrize("read", [read_tile, whole_slide])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_truncated_image_is_named(tmp_path, read, suffix, dtype, share):
    path = truncate(save(tmp_path / f"cut.{suffix}", noise(90, 60, 3, dtype=dtype)), share)
    with pytest.raises(InputError, match=path.name):
        read(path)


@pytest.mark.parametrize("read", [read_tile, whole_slide])
def test_floating_point_pixels_are_refused_not_clipped(tmp_path, read):
    Image.new("F", (4, 4), 0.5).save(tmp_path / "float.tif")
    with pytest.raises(InputError, match=r"float\.tif"):
        read(tmp_path / "float.tif")


def test_real_tiles_equal_another_decoder(samples):
    for path in sorted((samples / "breakhis" / "images").iterdir())[::10]:
        np.testing.assert_array_equal(read_tile(path), whole_slide(path))


@given(st.tuples(*[st.integers(1, 40)] * 4), st.tuples(*[st.integers(0, 255)] * 3), st.booleans())
def test_network_input_keeps_a_flat_colour_at_any_size(sizes, colour, deep):
    tile = np.full((*sizes[:2], 3), colour, np.uint8)
    resized = network_input(tile.astype(np.uint16) * 257 if deep else tile, sizes[2:])
    expected = np.full((*sizes[2:], 3), colour, np.uint8).transpose(2, 0, 1)
    np.testing.assert_array_equal(resized, expected, strict=True)


def test_network_input_averages_fine_stripes_and_crops_nothing():
    tile = np.zeros((60, 90, 3), np.uint8)
    tile[:, ::3, 0] = tile[:, :9, 1] = 255
    red, green, _ = network_input(tile, (4, 10))
    np.testing.assert_allclose(red[:, 1:-1], 85, atol=1)
    assert green[:, 0].min() > 200 and green[:, 2:].max() == 0


@pytest.mark.parametrize(
    ("colour", "share"), [(0, 0), (255, 0), ((205, 200, 205), 0), (PINK, 1), ((60, 10, 90), 1), (120, 1)]
)
def test_background_is_black_white_or_dim_glass(colour, share):
    assert tissue_share(np.full((2, 2, 3), colour, np.uint8)) == share


def test_tiles_are_the_tissue_squares_with_their_slides_metadata(tmp_path):
    pixels = tissue(40, 70)
    pixels[:16, :16], pixels[16:32, 16:32], pixels[:9, 32:48], pixels[:8, 48:64] = 0, 255, 0, 255
    paths = [
        save(tmp_path / "s.png", pixels),
        save(tmp_path / "glass.png", pixels * 0),
        tmp_path / "lost.png",
    ]
    slides = manifest(*paths, label=["CC", "EC", "MC"], left_out=["", "", "not downloaded"])
    table = tile_slides(slides, tmp_path / "tiles", SMALL).set_index("case_id")
    assert "slide_path" not in table
    assert table["left_out"][["glass", "lost"]].tolist() == ["no tissue", "not downloaded"]
    tiles = table[table["left_out"] == ""]
    corners = {f"s_{x}_{y}": (x, y) for x, y in [(16, 0), (48, 0), (0, 16), (32, 16), (48, 16)]}
    assert set(tiles.index) == set(corners)
    for name, (x, y) in corners.items():
        np.testing.assert_array_equal(read_tile(tiles["img_path"][name]), pixels[y : y + 16, x : x + 16])
        assert tiles.loc[name, ["patient_id", "slide_id", "center_id", "label"]].tolist() == [*"ssA", "CC"]


def test_a_scan_at_40x_gives_the_tiles_of_the_same_tissue_at_20x(tmp_path):
    pixels = tissue(16, 32)
    paths = save(tmp_path / "a.png", pixels), save(tmp_path / "b.png", pixels.repeat(2, 0).repeat(2, 1))
    tiles = tile_slides(manifest(*paths, objective=["20", "40X"], patient_id="p"), tmp_path, SMALL)
    assert tiles["case_id"].tolist() == ["a_0_0", "a_16_0", "b_0_0", "b_32_0"]
    assert set(tiles["patient_id"]) == {"p"}
    np.testing.assert_array_equal(np.hstack([read_tile(path) for path in tiles["img_path"][2:]]), pixels)


def test_the_sample_is_seeded_and_uniform_over_tissue(tmp_path):
    pixels = tissue(32, 32)
    pixels[8:16] = 0
    slides = manifest(save(tmp_path / "s.png", pixels))

    def sample(seed, folder):
        return list(tile_slides(slides, tmp_path / folder, Tiling(8, max_tiles=3, seed=seed))["case_id"])

    samples = [sample(seed, "a") for seed in range(60)]
    counts = pd.Series(np.ravel(samples)).value_counts()
    assert len(counts) == 12 and stats.chisquare(counts).pvalue > 0.01
    assert sample(0, "b") == samples[0]
    assert len(list((tmp_path / "b").rglob("*.png"))) == 3


def test_only_missing_or_changed_work_is_done_again(tmp_path, monkeypatch):
    decoded = []

    def counting(path, *rest):
        decoded.append(Path(path).stem)
        return read_bands(path, *rest)

    monkeypatch.setattr(slides_module, "read_bands", counting)
    slides = manifest(save(tmp_path / "a.png", tissue(16, 32)), save(tmp_path / "b.png", tissue(8, 8)))
    folder = tmp_path / "tiles"
    assert not is_tiled(slides, folder, SMALL) and not folder.exists()
    tiles = tile_slides(slides, folder, SMALL)
    assert is_tiled(slides, folder, SMALL) and not is_tiled(slides, folder, Tiling(size=8))
    assert not is_tiled(slides.assign(objective="40"), folder, SMALL)
    assert tile_slides(slides, folder, SMALL).equals(tiles) and sorted(decoded) == ["a", "b"]

    # As a killed job leaves it.
    finished = Path(tiles["img_path"][0]).parent
    finished.rename(finished.with_suffix(".partial"))
    assert tile_slides(slides, folder, SMALL).equals(tiles)
    Path(tiles["img_path"][0]).unlink()
    assert tile_slides(slides, folder, SMALL).equals(tiles)
    save(tmp_path / "b.png", tissue(16, 16))
    assert tile_slides(slides, folder, SMALL)["case_id"][2] == "b_0_0"
    assert decoded[2:] == ["a", "a", "b"]


def test_all_bad_slides_are_named_and_the_good_one_is_kept(tmp_path):
    paths = [save(tmp_path / f"{name}.png", tissue(40, 300)) for name in ("good", "cut", "coarse", "unknown")]
    truncate(paths[1], 0.95)  # below the last whole tile
    slides = manifest(*paths, tmp_path / "gone.png", objective=["20", "20", "10", "", "20"])
    with pytest.raises(InputError, match=r"(?s)4 problems.*cut: .*truncated.*coarse: .*unknown: .*gone: "):
        tile_slides(slides, tmp_path / "tiles", SMALL)
    assert is_tiled(slides[:1], tmp_path / "tiles", SMALL) and not is_tiled(slides, tmp_path / "tiles", SMALL)
    assert sum(path.is_dir() for path in (tmp_path / "tiles").iterdir()) == 1


def test_an_interlaced_slide_is_read_only_if_it_fits_in_memory(tmp_path):
    path = save(tmp_path / "s.png", tissue(30, 30), interlace=True)
    np.testing.assert_array_equal(whole_slide(path), tissue(30, 30))
    with pytest.raises(InputError, match="interlaced"):
        next(read_bands(str(path), 16, MemoryBudget(2000)))


def test_a_slide_waits_for_memory_and_an_oversized_one_runs_alone():
    budget, started = MemoryBudget(10), threading.Event()

    def oversized():
        with budget.reserved(99):
            started.set()

    with ThreadPoolExecutor(1) as pool:
        with budget.reserved(4), budget.reserved(4):
            pool.submit(oversized)
            assert not started.wait(0.1)
        assert started.wait(10)


@pytest.mark.parametrize("options", [{"size": 0}, {"min_tissue": 50}, {"max_tiles": 0}, {"sise": 64}])
def test_bad_tiling_options_are_refused(options):
    with pytest.raises(ValidationError, match=next(iter(options))):
        TypeAdapter(Tiling).validate_python(options)


def test_the_benchmarks_slide_is_a_valid_png(tmp_path):
    write_slide(tmp_path / "s.png", 40, 250)
    assert tissue_share(read_tile(tmp_path / "s.png")) == 0.5
    assert whole_slide(tmp_path / "s.png").shape == (250, 40, 3)

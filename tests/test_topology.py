import math
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import gudhi
import numpy as np
import pytest
from gudhi.representations import PersistenceImage, Silhouette
from gudhi.sklearn.cubical_persistence import CubicalPersistence
from hypothesis import given
from hypothesis import strategies as st
from jsonargparse import ArgumentParser
from PIL import Image

from medshift.errors import InputError
from medshift.topology import Vectoriser, betti_curves, channels, diagrams

KINDS = ("betti", "silhouette", "persistence_image")
GRIDS = ("fixed", "per_image")
# A ring that a 5 closes and a 9 fills, and a speck born at 2 that joins it at 7.
RING = np.array([[1, 1, 1, 7, 7], [1, 9, 5, 7, 2], [1, 1, 1, 7, 7]], np.uint8)


@st.composite
def images(draw, dtype=np.uint8):
    """Few levels make ties and constant images, and sides of 1 and 2 make thin ones."""
    sides = st.sampled_from([1, 2, 3, 7, 12, 19])
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    white = np.iinfo(dtype).max
    palette = random.integers(0, white + 1, draw(st.sampled_from([1, 2, 4, 200])))
    palette = np.append(palette, draw(st.sampled_from([[], [0], [white], [0, white]])))
    return random.choice(palette, (draw(sides), draw(sides), 3)).astype(dtype)


def noise(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def general_diagrams(channel):
    """By gudhi's matrix reduction, which shares nothing with its 2D route."""
    cubes = gudhi.CubicalComplex(top_dimensional_cells=channel)
    cubes.compute_persistence()
    return [cubes.persistence_intervals_in_dimension(dimension).reshape(-1, 2) for dimension in (0, 1)]


def all_diagrams(image):
    scale = 257 if image.dtype == np.uint16 else 1
    return [bars / scale for plane in channels(image).values() for bars in general_diagrams(plane)]


def alive(bars, steps):
    born, dead = (np.searchsorted(np.sort(ends), steps, side="right") for ends in bars.T)
    return born - dead


def expected_block(bars, kind, grid, size):
    if (kind, grid) == ("betti", "fixed"):
        return alive(bars, np.linspace(0, 255, size))
    bars = bars[np.isfinite(bars[:, 1])]
    if not len(bars):
        return np.zeros(size)
    low, high = (0, 255) if grid == "fixed" else (bars[:, 0].min(), bars[:, 1].max())
    if kind == "betti":
        return alive(bars, np.linspace(low, high, size))
    if kind == "silhouette" and grid == "per_image":
        return Silhouette(lambda bar: bar[1] - bar[0], size)(bars)
    if kind == "silhouette":
        return Silhouette(lambda bar: bar[1] - bar[0], size + 2, [0, 255])(bars)[1:-1]
    columns = math.ceil(size**0.5)
    rows = math.ceil(size / columns)
    across, up = (high - low) / columns / 2, (high - low) / rows / 2
    centres = [low + across, high - across, up, high - low - up]
    return PersistenceImage(across, lambda point: point[1], [columns, rows], centres)(bars)[:size]


def expected_vector(found, vectoriser):
    sizes = [vectoriser.length // 8 + (block < vectoriser.length % 8) for block in range(8)]
    pairs = zip(found, sizes, strict=True)
    return np.concatenate([expected_block(bars, vectoriser.kind, vectoriser.grid, n) for bars, n in pairs])


def test_worked_example():
    curves = betti_curves(RING)
    assert curves.shape == (2, 256) and curves.dtype.kind == "i"
    assert curves[0].tolist() == [0, 1, 2, 2, 2, 2, 2] + [1] * 249
    assert curves[1].tolist() == [0] * 5 + [1] * 4 + [0] * 247
    components, holes = diagrams(RING)
    assert sorted(components.tolist()) == [[1, np.inf], [2, 7]]
    assert holes.tolist() == [[5, 9]]


def test_worked_example_on_both_grids():
    image = np.dstack([RING] * 3)
    # Steps of 1 from 2 to 7, and of 0.8 from 5 to 9. No bar is alive at its own death.
    assert Vectoriser(grid="per_image", length=48)(image).tolist() == [1, 1, 1, 1, 1, 0] * 8
    # Steps of 5 from 0.
    assert Vectoriser(length=8 * 52)(image).tolist() == ([0, 2] + [1] * 50 + [0, 1] + [0] * 50) * 4


def test_every_neighbourhood_of_a_pixel():
    for ring in product((0, 2), repeat=8):
        channel = np.insert(np.array(ring, np.uint8), 4, 1).reshape(3, 3)
        expected = [alive(bars, np.arange(256)) for bars in general_diagrams(channel)]
        np.testing.assert_array_equal(betti_curves(channel), expected)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (40, 1), (2, 40), (40, 2), (3, 40), (31, 17)])
@pytest.mark.parametrize("levels", [1, 3, 256])
def test_thin_constant_and_oblong_channels(shape, levels):
    channel = (255 - noise(*shape).astype(int) % levels).astype(np.uint8)
    expected = general_diagrams(channel)
    np.testing.assert_array_equal(betti_curves(channel), [alive(bars, np.arange(256)) for bars in expected])
    for real in (channel, channel / 7 - 20.5, np.asfortranarray(channel, np.float32)):
        for ours, theirs in zip(diagrams(real), general_diagrams(real), strict=True):
            assert ours.shape == theirs.shape and sorted(ours.tolist()) == sorted(theirs.tolist())


@given(images())
def test_curves_equal_gudhi_with_any_strides(image):
    image.flags.writeable = False
    channel = image[..., 1]
    expected = [alive(bars, np.arange(256)) for bars in general_diagrams(channel)]
    for view in (channel, channel.copy(), channel.T, channel[::-1], np.asfortranarray(channel)):
        np.testing.assert_array_equal(betti_curves(view), expected)


@pytest.mark.parametrize("grid", GRIDS)
@given(image=images() | images(np.uint16), length=st.integers(32, 900))
def test_betti_vectors_equal_gudhi_exactly(grid, image, length):
    vectoriser = Vectoriser("betti", grid, length)
    np.testing.assert_array_equal(vectoriser(image), expected_vector(all_diagrams(image), vectoriser))


@pytest.mark.parametrize(("kind", "grid"), list(product(KINDS[1:], GRIDS)))
@given(image=images() | images(np.uint16), length=st.integers(32, 900))
def test_other_vectors_equal_gudhi_representations(kind, grid, image, length):
    vectoriser = Vectoriser(kind, grid, length)
    expected = expected_vector(all_diagrams(image), vectoriser)
    np.testing.assert_allclose(vectoriser(image), expected, rtol=1e-6, atol=1e-9)


def test_both_grids_equal_gudhi_on_every_real_image(samples):
    paths = sorted((samples / "breakhis" / "images").glob("*.png"))
    assert len(paths) == 91
    for path in paths:
        picture = Image.open(path).convert("RGB")
        planes = [np.asarray(plane) for plane in (picture.convert("L"), *picture.split())]
        pairs = CubicalPersistence([0, 1]).fit_transform(planes)
        for plane, pair in zip(planes, pairs, strict=True):
            assert np.array_equal(betti_curves(plane), [alive(bars, np.arange(256)) for bars in pair]), path
        for vectoriser in (Vectoriser(grid=grid) for grid in GRIDS):
            expected = expected_vector([bars for pair in pairs for bars in pair], vectoriser)
            assert np.array_equal(vectoriser(np.asarray(picture)), expected), (path, vectoriser)


@pytest.mark.parametrize(("kind", "grid"), list(product(KINDS, GRIDS)))
class TestEveryVector:
    @pytest.mark.parametrize("level", [0, 130, 255])
    @pytest.mark.filterwarnings("error")
    def test_a_blank_tile_has_only_the_infinite_bar(self, kind, grid, level):
        vector = Vectoriser(kind, grid, 400)(np.full((9, 14, 3), level, np.uint8))
        counted = (np.linspace(0, 255, 50) >= level) & ((kind, grid) == ("betti", "fixed"))
        assert vector.dtype == np.float32
        assert vector.tolist() == (counted.tolist() + [0] * 50) * 4

    def test_a_16_bit_copy_gives_the_same_vector(self, kind, grid):
        image, vectoriser = np.dstack([noise(30, 20)] * 3), Vectoriser(kind, grid, 100)
        np.testing.assert_array_equal(vectoriser(image * np.uint16(257)), vectoriser(image))

    def test_threads_do_not_disturb_each_other(self, kind, grid):
        batch, vectoriser = noise(8, 60, 80, 3), Vectoriser(kind, grid)
        with ThreadPoolExecutor(4) as pool:
            np.testing.assert_array_equal(list(pool.map(vectoriser, batch)), list(map(vectoriser, batch)))


def test_channels_are_pillows():
    image = noise(500, 400, 3)
    picture, planes = Image.fromarray(image), channels(image)
    assert list(planes) == ["grey", "red", "green", "blue"]
    np.testing.assert_array_equal(list(planes.values()), [picture.convert("L"), *picture.split()])


def test_16_bit_grey_keeps_its_depth():
    image = np.array([[[65535] * 3, [1000, 0, 0], [0, 1000, 0], [0, 0, 1000]]], np.uint16)
    assert channels(image)["grey"].tolist() == [[65535, 299, 587, 114]]


def test_blocks_share_the_length_in_order():
    names, dimensions, places = zip(*Vectoriser(length=50).blocks(), strict=True)
    assert names == ("grey", "grey", "red", "red", "green", "green", "blue", "blue")
    assert dimensions == (0, 1) * 4
    assert [place.start for place in places] == [0, 7, 14, 20, 26, 32, 38, 44]
    assert [place.stop for place in places] == [7, 14, 20, 26, 32, 38, 44, 50]


def test_yaml_builds_a_vectoriser():
    parser = ArgumentParser(exit_on_error=False)
    parser.add_argument("--topology", type=Vectoriser, default=Vectoriser())
    config = parser.parse_string("topology: {kind: silhouette, length: 50}")
    assert parser.instantiate(config).topology == Vectoriser("silhouette", "fixed", 50)
    assert "VERSION" not in parser.dump(config)


@pytest.mark.parametrize(
    ("function", "argument", "message"),
    [
        (betti_curves, RING.astype(np.uint16), "uint16"),
        (betti_curves, RING / 9, "float64"),
        (betti_curves, noise(4, 5, 3), "one channel at a time"),
        (betti_curves, RING[:0], "non-empty"),
        (diagrams, RING[0], r"\(5,\)"),
        (diagrams, RING[:0], "non-empty"),
        (diagrams, RING * 1j, "complex"),
        (diagrams, RING * np.nan, "NaN"),
        (Vectoriser(), RING, "RGB"),
        (Vectoriser(), noise(4, 5, 4), r"\(4, 5, 4\)"),
        (Vectoriser(), noise(4, 5, 3) / 255, "float64"),
        (Vectoriser(), noise(0, 5, 3), "non-empty"),
    ],
)
def test_bad_arrays_are_refused(function, argument, message):
    with pytest.raises(InputError, match=message):
        function(argument)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "landscape"}, "Choose from betti, silhouette"),
        ({"grid": "image"}, "Choose from fixed, per_image"),
        ({"length": 31}, "from 32 up"),
        ({"length": 50.5}, "whole number"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(InputError, match=message):
        Vectoriser(**options)

"""Synthetic breasts and their two views, before any dataset has given them its look."""

from dataclasses import dataclass

import cv2
import numpy as np

VIEWS = ("CC", "MLO")
_ROWS, _COLUMNS = 190, 150
_Y, _X = np.mgrid[:_ROWS, :_COLUMNS].astype(np.float32)
# Labels, marks and the test set are balanced within each run of this many breasts.
BLOCK = 4
# The classes' suspicion differs by this many standard deviations, so no model can pass AUC 0.92.
_SEPARATION = 2.0


@dataclass(frozen=True)
class Breast:
    """`pictures` holds each view that was taken: from 0 to 1, on black, with the chest wall on the left."""

    patient: int
    side: str
    malignant: bool
    block: int
    pictures: dict[str, np.ndarray]

    def hung(self, view: str) -> np.ndarray:
        """The view as a digital system stores it, with a right breast's chest wall on the right."""
        return self.pictures[view][:, :: 1 if self.side == "L" else -1]


def draw_breasts(generator: np.random.Generator, size: int, prevalence: float, xor: bool) -> list[Breast]:
    """`size` breasts with both views, then one with only a CC view and one with only an MLO view.

    With `xor`, a breast is malignant when exactly one view carries a mark, and `prevalence` is unused.
    Every tenth breast shares its patient with the one before, which is always in the same block.
    """
    breasts: list[Breast] = []
    for index in range(size + len(VIEWS)):
        if index % BLOCK == 0:
            order = index + generator.permutation(BLOCK)
        turn = int(order[index % BLOCK])
        if xor:
            marks = (turn % 2 == 1, turn % 4 >= 2)
            malignant = marks[0] != marks[1]
            pictures = _with_marks(generator, marks)
        else:
            malignant = round((turn + 1) * prevalence) > round(turn * prevalence)
            pictures = _with_mass(generator, generator.normal(_SEPARATION * (malignant - 0.5)))
        if index >= size:
            del pictures[VIEWS[index - size]]
        if index % 10 == 1 and index < size:
            patient, side = breasts[-1].patient, other_side(breasts[-1].side)
        else:
            patient, side = index + 1, "LR"[generator.integers(2)]
        breasts.append(Breast(patient, side, malignant, index // BLOCK, pictures))
    return breasts


def other_side(side: str) -> str:
    return "R" if side == "L" else "L"


def exposed(
    picture: np.ndarray, generator: np.random.Generator, gamma: float, blur: float, noise: float
) -> np.ndarray:
    """The picture through one system's contrast, sharpness and noise. The background stays exactly 0."""
    seen = cv2.GaussianBlur(picture**gamma, (0, 0), blur) + generator.normal(0, noise, picture.shape)
    return np.where(picture > 0, seen.clip(0.02, 1), 0)


def _with_mass(generator: np.random.Generator, suspicion: float) -> dict[str, np.ndarray]:
    """A mass that grows brighter and more spiculated with `suspicion`, among faint round cysts."""
    reach, density, depth = generator.uniform([90, 0.06, 0.35], [115, 0.14, 0.62])
    grade = 1 / (1 + np.exp(-1.6 * suspicion))
    pictures = {}
    for view in VIEWS:
        tissue, skin = _tissue(generator, view, reach, density)
        for _ in range(generator.integers(1, 4)):
            cyst = _blob(_place(generator, reach * generator.uniform(0.2, 0.7)), generator.uniform(3, 6))
            tissue += generator.uniform(0.06, 0.16) * cyst
        centre = _place(generator, reach * depth + generator.normal(0, 2))
        mass = _blob(centre, 6 + 7 * grade)
        for angle in generator.uniform(0, 2 * np.pi, round(16 * max(0, grade - 0.25))):
            tip = centre + generator.uniform(18, 28) * np.array([np.cos(angle), np.sin(angle)])
            cv2.line(mass, centre.astype(int).tolist(), tip.astype(int).tolist(), (1,), 2)
        tissue += (0.04 + 0.5 * grade) * cv2.GaussianBlur(mass, (0, 0), 1)
        pictures[view] = (tissue * skin).clip(0, 1)
    return pictures


def _with_marks(generator: np.random.Generator, marks: tuple[bool, bool]) -> dict[str, np.ndarray]:
    reach = generator.uniform(90, 115)
    pictures = {}
    for view, marked in zip(VIEWS, marks, strict=True):
        tissue, skin = _tissue(generator, view, reach, density=0.06)
        mark = marked * _blob(_place(generator, reach * generator.uniform(0.4, 0.55)), 22)
        pictures[view] = np.maximum(tissue * skin, 0.95 * mark * (skin > 0)).clip(0, 1)
    return pictures


def _tissue(
    generator: np.random.Generator, view: str, reach: float, density: float
) -> tuple[np.ndarray, np.ndarray]:
    """Fat, glands and muscle over the whole image, and the breast's thickness, which is 0 outside it."""
    middle, half_height = generator.uniform([90, 70], [100, 82])
    # In the oblique view the breast hangs toward the nipple and rises into the armpit.
    sag = 0.2 * _X if view == "MLO" else 0
    inside = 1 - (_X / reach) ** 2 - ((_Y - middle - sag) / half_height) ** 2
    coarse = generator.normal(size=(_ROWS // 8, _COLUMNS // 8))
    glands = cv2.resize(coarse, (_COLUMNS, _ROWS), interpolation=cv2.INTER_CUBIC)
    tissue = 0.33 + density * inside.clip(0, 1) * (1 + 0.4 * glands)
    if view == "MLO":
        inside = np.maximum(inside, np.where(middle > _Y, 1 - (_X / (0.5 * reach + 0.15 * _Y)) ** 2, 0))
        pectoral = 1 - _X / generator.uniform(32, 42) - _Y / generator.uniform(90, 120)
        tissue += 0.22 * (12 * pectoral).clip(0, 1)
    return tissue, np.where(inside > 0, (0.6 + 2 * inside).clip(0, 1), 0)


def _place(generator: np.random.Generator, from_chest_wall: float) -> np.ndarray:
    """A column and a row that lie inside the breast in either view."""
    return np.array([from_chest_wall, generator.uniform(78, 122)])


def _blob(centre: np.ndarray, radius: float) -> np.ndarray:
    return ((radius - np.hypot(_X - centre[0], _Y - centre[1])) / 2 + 0.5).clip(0, 1)

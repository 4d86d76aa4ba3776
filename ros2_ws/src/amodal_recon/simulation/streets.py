"""Seeded streets, car parks and yards, from which a completer learns not to expect rooms."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from amodal_recon.simulation import furniture
from amodal_recon.simulation.fittings import pile
from amodal_recon.simulation.flats import Flat, Furnisher
from amodal_recon.simulation.furniture import across, paint
from amodal_recon.simulation.shapes import Shape, pick

BEYOND_M = 25


def car(rng: Generator) -> Shape:
    length, width, waist, roof = rng.uniform((3.6, 1.6, 0.8, 1.35), (5.2, 2, 1.05, 2))
    shape = Shape(paint(rng)).box(across(length), across(width), (0.22, waist))
    shape.box((-length * rng.uniform(0.3, 0.48), length * 0.2), across(width - 0.2), (waist, roof))
    for x in across(0.62 * length):
        for y in across(width - 0.2):
            shape.box((x - 0.28, x + 0.28), (y - 0.1, y + 0.1), (0, 0.6))
    return shape


def _foliage(rng: Generator, radius: float, z: float, count: int) -> Shape:
    """Leaves that some rays pass."""
    centres = rng.normal(0, radius / 2.2, (count, 1, 3)).clip(-radius, radius) + np.array([0, 0, z])
    leaves = centres + rng.normal(0, 0.1 + radius / 12, (count, 3, 3))
    leaves[..., 2] = np.abs(leaves[..., 2])
    return Shape((0.3, 0.55, 0.3)).add(leaves)


def tree(rng: Generator) -> Shape:
    radius, crown = rng.uniform((0.8, 2.2), (2, 4.5))
    trunk = rng.uniform(0.06, 0.3)
    return _foliage(rng, radius, crown, 120).turned(0, 0, [(trunk, 0), (trunk * 0.8, crown)])


def bush(rng: Generator) -> Shape:
    radius = rng.uniform(0.3, 1.1)
    return _foliage(rng, radius, 0.6 * radius, 150)


def pole(rng: Generator) -> Shape:
    return Shape().post(0, 0, rng.uniform(0.05, 0.2), (0, pick(rng, 0.9, 2.5, 5)))


def fence(rng: Generator) -> Shape:
    shape, length, height = Shape(paint(rng)), rng.uniform(2, 9), rng.uniform(0.4, 2)
    if rng.random() < 0.55:
        return shape.box(across(length), across(rng.uniform(0.05, 0.6)), (0, height))
    for x in np.arange(-length / 2, length / 2, pick(rng, 0.2, 1.5)):
        shape.post(x, 0, 0.05, (0, height))
    return shape.box(across(length), across(0.04), (height - 0.05, height))


def house(rng: Generator) -> Shape:
    width, depth, height = rng.uniform((4, 2, 2.5), (12, 4, 8))
    return Shape(paint(rng)).box(across(width), across(depth), (0, height))


def make_street(seed: int | Sequence[int]) -> Flat:
    """A road along x, with kerbs or without, on ground that may slope."""
    rng = np.random.default_rng(seed)
    size_m, slope = rng.uniform((20, 16), (32, 26)), rng.normal(0, 0.02)
    area = np.array([(0, 0), size_m])
    flat, x = Flat(Shape(), size_m, area[None], slope), (-BEYOND_M, size_m[0] + BEYOND_M)
    road, kerb = size_m[1] / 2 + np.array(across(rng.uniform(5, 10))), pick(rng, 0, 0.06, 0.12)
    ys = -BEYOND_M, road[0], road[0], road[1], road[1], size_m[1] + BEYOND_M
    zs = kerb, kerb, 0, 0, kerb, kerb
    for i in range(5):
        corners = (x[0], i), (x[1], i), (x[1], i + 1), (x[0], i + 1)
        flat.shape.quad([(at, ys[k], zs[k] + slope * at) for at, k in corners])
    builder = Furnisher(rng, (), flat)
    builder.line_walls(area, [house, house, fence, bush, tree], rng.uniform(0.05, 0.7))
    lane = np.array([(0, road[0]), (size_m[0], road[1])])
    builder.line_walls(lane, [car], rng.uniform(0.02, 0.3))
    loose = [tree, bush, bush, pole, pole, fence, car, pile, furniture.person, furniture.oddment]
    for verge in ([(0, 0), (size_m[0], road[0])], [(0, road[1]), size_m]):
        builder.scatter(np.array(verge), loose, rng.poisson(rng.uniform(2, 14)), 0.1)
    return flat

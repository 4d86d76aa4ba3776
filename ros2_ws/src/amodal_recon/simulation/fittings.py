"""What lived-in rooms have beyond their main furniture. Placed as in `furniture`."""

import numpy as np
from numpy.random import Generator

from amodal_recon.simulation import furniture as f
from amodal_recon.simulation.furniture import across, paint
from amodal_recon.simulation.shapes import Shape, pick


def _litter(shape: Shape, rng: Generator, width: float, depth: float, z: float) -> None:
    for _ in range(rng.poisson(rng.uniform(3, 14) * width * depth)):
        x, y = rng.uniform(-0.42, 0.42, 2) * (width, depth)
        shape.place(f.trinket(rng, pick(rng, 0.08, 0.15, 0.3)), x, y, z, rng.uniform(0, 6))


def busy_desk(rng: Generator) -> Shape:
    """Screens at any angle, papers, and a chair that may be pushed back and sat in."""
    u = rng.uniform
    width, depth, height = u(1.2, 2.2), u(0.7, 1), u(0.7, 0.8)
    shape = f.table(rng, width, depth, height)
    _litter(shape, rng, width, depth, height)
    for _ in range(rng.integers(1, 4)):
        x = u(-0.5, 0.5) * (width - 0.5)
        screen = Shape(paint(rng)).add(f.monitor(rng).triangles)
        shape.place(screen, x, u(0, depth / 2 - 0.15), height, -x * u(0, 1.2))
    if rng.random() < 0.5:
        shape.place(pile(rng), u(-0.4, 0.4) * width, 0.1)
    seat = f.office_chair(rng)
    if rng.random() < 0.45:
        seat.place(f.person(rng, seated=True))
    return shape.place(seat, u(-0.4, 0.4), -depth / 2 - u(0.05, 0.6), 0, rng.normal(np.pi, 0.6))


def desk_group(rng: Generator) -> Shape:
    """Two desks, face to face or round a corner."""
    shape, first, second = Shape(), busy_desk(rng), busy_desk(rng)
    back, other = first.bounds()[1], second.bounds()[1]
    shape.place(first, 0, -back[1])
    if rng.random() < 0.7:
        return shape.place(second, rng.normal(0, 0.25), other[1], 0, np.pi)
    return shape.place(second, back[0] + other[1], -other[0], 0, -np.pi / 2)


def pile(rng: Generator) -> Shape:
    """Boxes and bags on one another."""
    shape, z = Shape(), 0.0
    for _ in range(rng.integers(1, 4)):
        width, depth, height = rng.uniform((0.2, 0.2, 0.1), (0.65, 0.5, 0.4))
        part = Shape(paint(rng))
        if rng.random() < 0.3:
            part.turned(0, 0, [(width / 2, 0), (width / 1.8, height / 2), (0.08, height)], 0.7, 6)
        else:
            part.box(across(width), across(depth), (0, height))
        x, y = rng.normal(0, 0.04, 2)
        shape.place(part, x, y, z, rng.normal(0, 0.2))
        z += height
    return shape


def pier(rng: Generator) -> Shape:
    """A pillar, a duct or a chimney breast."""
    width, depth = rng.uniform((0.15, 0.1), (pick(rng, 0.5, 1.6), 0.65))
    return Shape((0.9, 0.88, 0.82)).box(across(width), across(depth), (0, 2.7))


def screen(rng: Generator) -> Shape:
    """A partition or a whiteboard on feet."""
    width, lift, height = rng.uniform(0.8, 1.8), pick(rng, 0.03, 0.7), rng.uniform(1.2, 1.9)
    shape = Shape(paint(rng)).box(across(width), across(0.04), (lift, height))
    for x in across(width):
        shape.post(x, 0, 0.04, (0, height)).box((x - 0.02, x + 0.02), across(0.45), (0, 0.05))
    return shape


def curtain(rng: Generator) -> Shape:
    shape, folds = Shape(paint(rng)), rng.integers(4, 16)
    x, y = (np.arange(folds + 1) - folds / 2) * 0.12, np.resize([-0.05, 0.05], folds + 1)
    low = pick(rng, 0.03, 0.8)
    for a, b in zip(zip(x, y, strict=True), zip(x[1:], y[1:], strict=True), strict=False):
        shape.quad([(*a, low), (*b, low), (*b, 2.3), (*a, 2.3)])
    return shape


def island(rng: Generator) -> Shape:
    width, depth, height = rng.uniform((0.6, 0.45, 0.5), (2.2, 1.1, 1.1))
    shape = Shape(paint(rng)).box(across(width), across(depth), (0, height))
    f.clutter(shape, rng, across(width), across(depth), height)
    return shape


def bath(rng: Generator) -> Shape:
    shape, (length, width, rim) = Shape(paint(rng)), rng.uniform((1.4, 0.7, 0.5), (1.8, 0.8, 0.6))
    shape.box(across(length), across(width), (0, 0.12))
    for axis, at, along in ((0, length, width), (1, width, length)):
        for side in across(at - 0.07):
            shape.wall(axis, side, 0.07, across(along), (0, rim))
    return shape


def basin(rng: Generator) -> Shape:
    """Or, if low, a toilet."""
    height = pick(rng, 0.42, 0.85)
    shape = Shape(paint(rng)).turned(0, 0, [(0.1, 0), (0.1, height - 0.2), (0.24, height)])
    return shape.box(across(0.42), (0.15, 0.32), (height - 0.1, 0.85))


def rack(rng: Generator) -> Shape:
    """Warehouse shelving with its loads."""
    shape, bays, depth = Shape(paint(rng)), rng.integers(1, 4), rng.uniform(0.6, 1.1)
    bay, pitch = rng.uniform(1.2, 2.4), rng.uniform(0.6, 1.4)
    for i in range(bays):
        part = Shape(paint(rng))
        f.legs(part, bay, depth, 3, 0.07)
        for z in np.arange(0.1, 2.7, pitch):
            part.box(across(bay), across(depth), (z - 0.08, z))
            for x in np.arange(0.3, bay - 0.2, 0.6) - bay / 2:
                if rng.random() < 0.6:
                    top = z + pitch * rng.uniform(0.3, 0.8)
                    part.box((x - 0.27, x + 0.27), across(depth * 0.85), (z, top))
        shape.place(part, (i - (bays - 1) / 2) * bay)
    return shape


LIVED_IN: f.Catalogue = {
    "kitchen": (
        [*[f.counter] * 6, f.wardrobe, f.wardrobe, f.cabinet, f.shelves, pier, pile],
        [*[f.dining_set] * 3, island],
    ),
    "office": (
        [busy_desk, busy_desk, f.desk, f.shelves, f.shelves, f.cabinet, f.wardrobe, pier, screen],
        [desk_group, desk_group, desk_group, busy_desk, f.desk_island, f.dining_set],
    ),
    "lounge": (
        [f.sofa, f.sofa, f.cabinet, f.cabinet, f.shelves, f.low_table, pier, curtain],
        [f.sofa, f.sofa, f.low_table, f.dining_set],
    ),
    "bedroom": (
        [f.bed, f.bed, f.wardrobe, f.wardrobe, f.cabinet, f.desk, f.chair, curtain, pile],
        [f.low_table, f.chair, f.cabinet, pile],
    ),
    "bathroom": ([bath, basin, basin, f.cabinet, pier], [f.oddment]),
    "hall": (
        [f.cabinet, f.shelves, f.oddment, f.chair, pier, pile],
        [f.cabinet, f.cabinet, island, pier, screen, pile, f.low_table],
    ),
    "store": ([rack, rack, f.shelves, pile, pier], [rack, rack, island, pile]),
}

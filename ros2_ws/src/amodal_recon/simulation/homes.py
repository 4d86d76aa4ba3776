"""Seeded homes and offices: many rooms on one floor, with corridors, doors and windows."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from amodal_recon.jit import Array
from amodal_recon.simulation import furniture
from amodal_recon.simulation.fittings import LIVED_IN
from amodal_recon.simulation.flats import Flat, Furnisher
from amodal_recon.simulation.shapes import Shape, Span

NARROWEST_M = 2.3  # of a room that is not a corridor
LINTEL_M = 2.05


def make_home(seed: int | Sequence[int], meshes: Sequence[Array] = ()) -> Flat:
    """Every room can be reached through doorways, though furniture may stand in the way."""
    rng = np.random.default_rng(seed)
    size_m, height = rng.uniform((7, 6), (15, 11)), rng.uniform(2.35, 3.1)
    thickness = rng.uniform(0.08, 0.2)
    plan = _divide(rng, np.array([(0, 0), size_m]), rng.uniform(16, 45), rng.random() < 0.5)
    rooms = np.array(plan) + np.array([[1], [-1]]) * thickness / 2
    flat = Flat(Shape((0.72, 0.62, 0.5)).level((0, size_m[0]), (0, size_m[1]), 0), size_m, rooms)
    flat.shape.colour = (0.9, 0.88, 0.82)
    flat.shape.level((0, size_m[0]), (0, size_m[1]), height)
    builder = Furnisher(rng, meshes, flat)
    _inner_walls(builder, plan, thickness, height)
    _outer_walls(builder, plan, thickness, height)
    is_office = rng.random() < 0.3
    for room in rooms:
        sides = room[1] - room[0]
        if sides.min() < NARROWEST_M - thickness:
            builder.line_walls(room, [furniture.wall_fitting, furniture.oddment], 0.05)
            continue
        kinds = ["office"] * 5 + ["kitchen", "hall", "store"]
        if not is_office:
            kinds = (
                ["bathroom", "bedroom", "kitchen"] if sides.prod() < 9 else list(furniture.ROOMS)
            )
        builder.furnish(room, rng.choice(kinds), LIVED_IN)
    return flat


def _divide(rng: Generator, area: Array, largest_m2: float, corridor: bool) -> list[Array]:
    """Rectangles, as their lowest and highest corners, that fill `area`."""
    sides = area[1] - area[0]
    axis = int(sides.argmin() if corridor else sides.argmax())
    gap = rng.uniform(1.2, 1.9) if corridor else 0
    slack = sides[axis] - 2 * NARROWEST_M - gap
    if slack < 0 or (not corridor and sides.prod() < largest_m2 * rng.uniform(0.6, 1.4)):
        return _divide(rng, area, largest_m2, False) if corridor else [area]
    first, between, second = area.copy(), area.copy(), area.copy()
    cut = area[0, axis] + NARROWEST_M + slack * rng.beta(2, 2)
    first[1, axis] = between[0, axis] = cut
    second[0, axis] = between[1, axis] = cut + gap
    rooms = [room for part in (first, second) for room in _divide(rng, part, largest_m2, False)]
    return [*rooms, between] if corridor else rooms


def _inner_walls(builder: Furnisher, plan: list[Array], thickness: float, height: float) -> None:
    rng, shape, shared = builder.rng, builder.flat.shape, []
    for (i, a), (j, b) in itertools.permutations(enumerate(plan), 2):
        for axis in (0, 1):
            span = max(a[0, 1 - axis], b[0, 1 - axis]), min(a[1, 1 - axis], b[1, 1 - axis])
            if a[1, axis] == b[0, axis] and span[0] < span[1]:
                on_corridor = np.min([a[1] - a[0], b[1] - b[0]]) < NARROWEST_M
                shared.append((rng.random() - 0.7 * on_corridor, i, j, axis, a[1, axis], span))
    joined = np.arange(len(plan))  # rooms with the same number reach each other
    for _, i, j, axis, at, span in sorted(shared):
        room_m = span[1] - span[0] - 0.4
        span = span[0] - thickness / 2, span[1] + thickness / 2
        if room_m < 0.8 or (joined[i] == joined[j] and rng.random() > 0.2):
            shape.wall(axis, at, thickness, span, (0, height))
            continue
        joined[joined == joined[j]] = joined[i]
        width = min(rng.uniform(0.8, 1.05) if rng.random() < 0.8 else rng.uniform(1.2, 3), room_m)
        start = span[0] + thickness / 2 + 0.2 + (room_m - width) * rng.beta(0.6, 0.6)
        _pierced(shape, axis, at, thickness, span, height, (start, start + width), (0, LINTEL_M))
        builder.keep_clear(axis, at, (start, start + width))
        if width < 1.05 and rng.random() < 0.5:  # the door, standing open
            hinge, out = rng.choice([start - 0.02, start + width + 0.02]), rng.choice([-1, 1])
            leaf = np.sort(at + out * np.array([thickness / 2, thickness / 2 + width]))
            shape.wall(1 - axis, hinge, 0.04, (leaf[0], leaf[1]), (0, LINTEL_M))


def _outer_walls(builder: Furnisher, plan: list[Array], thickness: float, height: float) -> None:
    rng, flat = builder.rng, builder.flat
    for room, axis, side in itertools.product(plan, (0, 1), (0, 1)):
        at, span = room[side, axis], (room[0, 1 - axis], room[1, 1 - axis])
        if at != side * flat.size_m[axis]:
            continue
        width = rng.uniform(0.8, 2.2)
        if span[1] - span[0] < width + 0.6 or rng.random() < 0.55:
            flat.shape.wall(axis, at, thickness, span, (0, height))
        else:
            start, z = rng.uniform(span[0] + 0.3, span[1] - 0.3 - width), rng.uniform(0.6, 1.1)
            window = (start, start + width), (z, LINTEL_M)
            _pierced(flat.shape, axis, at, thickness, span, height, *window)


def _pierced(
    shape: Shape, axis: int, at: float, thickness: float, span: Span, top: float, gap: Span, z: Span
) -> None:
    """A wall with an opening that takes up `gap` of its length and `z` of its height."""
    parts = [((span[0], gap[0]), (0, top)), ((gap[1], span[1]), (0, top)), (gap, (z[1], top))]
    for along, heights in parts + [(gap, (0, z[0]))] * int(z[0] > 0):
        shape.wall(axis, at, thickness, along, heights)

"""Seeded rooms in a row, on a floor that may slope or step."""

import itertools
from collections.abc import Sequence

import numpy as np

from amodal_recon.jit import Array
from amodal_recon.simulation import furniture
from amodal_recon.simulation.flats import Flat, Furnisher
from amodal_recon.simulation.shapes import Shape, Span

WALL_M = 0.12


def _wall(builder: Furnisher, axis: int, at: float, span: Span, height: float, inner: bool) -> None:
    """A wall across `axis`. An inner one has a doorway; an outer one may have an opening."""
    rng, flat = builder.rng, builder.flat
    bottom = min(flat.floor_z(flat.size_m[0]), 0)

    def panel(along: Span, z: Span) -> None:
        flat.shape.wall(axis, at, WALL_M if inner else 0, along, z)

    width = rng.uniform(0.85, 1.3)
    if not inner and rng.random() < 0.6:
        panel(span, (bottom, height))
        return
    start = rng.uniform(span[0] + 0.3, span[1] - 0.3 - width)
    panel((span[0], start), (bottom, height))
    panel((start + width, span[1]), (bottom, height))
    floor = flat.floor_z(at if axis == 0 else start)
    panel((start, start + width), (floor + 2.05, max(height, floor + 2.1)))
    if inner:
        builder.keep_clear(axis, at, (start, start + width))
    else:
        panel((start, start + width), (bottom, floor + rng.uniform(0.6, 1.1)))


def make_flat(
    seed: int | Sequence[int],
    kinds: Sequence[str] = (),
    meshes: Sequence[Array] = (),
    *,
    slope: float = 0,
    step_m: float = 0,
) -> Flat:
    """Rooms of these kinds (default: one to three random ones), side by side with doorways.

    `meshes` are (F, 3, 3) triangles of more furniture. The floor rises by `slope` along x, and by
    `step_m` half way.
    """
    rng = np.random.default_rng(seed)
    kinds = kinds or list(rng.choice(list(furniture.ROOMS), rng.choice([1, 1, 2, 2, 3])))
    widths = [rng.uniform(6, 11) if kind == "hall" else rng.uniform(3.4, 6.8) for kind in kinds]
    depth = rng.uniform(6, 10) if "hall" in kinds else rng.uniform(3.6, 6.4)
    edges, width = np.r_[0, np.cumsum(widths)], float(np.sum(widths))
    rooms = np.array([[(x0, 0), (x1, depth)] for x0, x1 in itertools.pairwise(edges)])
    rooms[1:, 0, 0] += WALL_M / 2
    rooms[:-1, 1, 0] -= WALL_M / 2
    shape = Shape((0.72, 0.62, 0.5))
    flat = Flat(shape, np.array([width, depth]), rooms, slope, (width / 2, step_m))

    profile = [(0, 0), (width / 2, 0), (width / 2, step_m), (width, step_m)]
    for (x0, z0), (x1, z1) in itertools.pairwise(profile):
        z0, z1 = z0 + slope * x0, z1 + slope * x1
        shape.quad([(x0, 0, z0), (x1, 0, z1), (x1, depth, z1), (x0, depth, z0)])
    builder = Furnisher(rng, meshes, flat)
    height = rng.uniform(2.35, 3.3) + max(flat.floor_z(width), 0)
    shape.colour = (0.9, 0.88, 0.82)
    shape.level((0, width), (0, depth), height)
    for i, x in enumerate(edges):
        _wall(builder, 0, x, (0, depth), height, inner=0 < i < len(kinds))
    for room, y in ((room, y) for room in rooms for y in (0, depth)):
        span = room[0, 0] - WALL_M / 2, room[1, 0] + WALL_M / 2
        _wall(builder, 1, y, span, height, inner=False)
    for room, kind in zip(rooms, kinds, strict=True):
        builder.furnish(room, kind, furniture.ROOMS)
    return flat

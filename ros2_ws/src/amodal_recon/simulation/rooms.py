"""Seeded floor plans with furniture in them, and the places where a robot fits."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from amodal_recon.jit import Array
from amodal_recon.simulation import furniture
from amodal_recon.simulation.scene import Scene
from amodal_recon.simulation.shapes import Shape, Span

WALL_M = 0.12


@dataclass
class Flat:
    """Rooms that fill the rectangle from the origin to `size_m`."""

    shape: Shape
    size_m: Array  # (2,)
    pieces_m: Array  # (N, 2, 3) lowest and highest corner of each piece of furniture
    rooms_m: Array  # (R, 2, 2) the same for each room, in x and y
    slope: float = 0  # of the floor, along x
    step: Span = (np.inf, 0)  # the x past which the floor is higher, and by how much

    @cached_property
    def scene(self) -> Scene:
        return self.shape.scene()

    def floor_z(self, x: float) -> float:
        return self.slope * x + (self.step[1] if x > self.step[0] else 0)

    def open_spot(self, rng: Generator, height_m: float, clearance_m: float = 0.3) -> Array:
        """A point at this height above the floor, near nothing and inside nothing."""
        spots = rng.uniform(0.3, self.size_m - 0.3, (24, 2))
        spots = np.c_[spots, [self.floor_z(x) + height_m for x in spots[:, 0]]]
        inside = (spots[:, None] > self.pieces_m[:, 0]) & (spots[:, None] < self.pieces_m[:, 1])
        room = self.scene.distance_m(spots, clearance_m) - inside.all(axis=2).any(axis=1)
        return spots[room.argmax()]


class _Builder:
    def __init__(self, rng: Generator, meshes: Sequence[Array], flat: Flat) -> None:
        self.rng, self.meshes, self.flat = rng, meshes, flat
        self.taken: list[Array] = []  # (2, 3) boxes in which nothing more may stand
        self.pieces: list[Array] = []

    def wall(self, axis: int, at: float, span: Span, height: float, inner: bool) -> None:
        """A wall across `axis`. An inner one has a doorway; an outer one may have an opening."""
        rng, shape = self.rng, self.flat.shape

        def panel(along: Span, z: Span) -> None:
            across = (at - WALL_M / 2, at + WALL_M / 2) if inner else (at, at)
            shape.box(*((across, along) if axis == 0 else (along, across)), z)

        width = rng.uniform(0.85, 1.3)
        if not inner and rng.random() < 0.6:
            panel(span, (-self._sunk_m, height))
            return
        start = rng.uniform(span[0] + 0.3, span[1] - 0.3 - width)
        panel((span[0], start), (-self._sunk_m, height))
        panel((start + width, span[1]), (-self._sunk_m, height))
        floor = self.flat.floor_z(at if axis == 0 else start)
        panel((start, start + width), (floor + 2.05, max(height, floor + 2.1)))
        if inner:
            box = np.array([[at - 0.8, start, -9], [at + 0.8, start + width, 9]])
            self.taken.append(box if axis == 0 else box[:, [1, 0, 2]])
        else:
            panel((start, start + width), (-self._sunk_m, floor + rng.uniform(0.6, 1.1)))

    @property
    def _sunk_m(self) -> float:
        return -min(self.flat.floor_z(self.flat.size_m[0]), 0)

    def make(self, makers: Sequence[furniture.Maker]) -> Shape:
        rng = self.rng
        if self.meshes and furniture.wall_fitting not in makers and rng.random() < 0.14:
            mesh = self.meshes[int(rng.integers(len(self.meshes)))]
            return Shape(furniture.paint(rng)).add(mesh * rng.uniform(0.85, 1.1, 3))
        return makers[int(rng.integers(len(makers)))](rng)

    def put(self, piece: Shape, room: Array, x: float, y: float, yaw: float, gap: float) -> bool:
        placed = Shape().place(piece, x, y, self.flat.floor_z(x), yaw)
        box = np.array(placed.bounds())
        if np.any(box[0, :2] < room[0] - 0.01) or np.any(box[1, :2] > room[1] + 0.01):
            return False
        margin = np.array([gap, gap, 0])
        others = np.reshape(self.taken, (-1, 2, 3))
        if ((box[0] - margin < others[:, 1]) & (box[1] + margin > others[:, 0])).all(1).any():
            return False
        self.flat.shape.place(placed)
        self.taken.append(box)
        self.pieces.append(box)
        return True

    def line_walls(self, room: Array, makers: Sequence[furniture.Maker], fullness: float) -> None:
        rng, centre, size = self.rng, room.mean(axis=0), room[1] - room[0]
        for side in rng.permutation(4):
            yaw, length, reach = side * np.pi / 2, size[side % 2], size[1 - side % 2] / 2
            right, back = np.array([[np.cos(yaw), np.sin(yaw)], [-np.sin(yaw), np.cos(yaw)]])
            cursor = -length / 2
            while cursor < length / 2 - 0.4:
                if rng.random() > fullness:
                    cursor += rng.uniform(0.3, 1.2)
                    continue
                piece = self.make(makers)
                low, high = piece.bounds()
                gap = rng.choice([0, 0.02, rng.uniform(0, 0.25)])
                x, y = centre + right * (cursor - low[0]) + back * (reach - high[1] - gap)
                fits = self.put(piece, room, x, y, yaw, -0.02)
                cursor += high[0] - low[0] + rng.choice([0, rng.uniform(0, 0.4)]) if fits else 0.3

    def scatter(
        self, room: Array, makers: Sequence[furniture.Maker], count: int, gap: float
    ) -> None:
        rng = self.rng
        for _ in range(count):
            piece = self.make(makers)
            for _ in range(25):
                square = rng.integers(4) * np.pi / 2
                yaw = square if rng.random() < 0.7 else rng.uniform(0, 2 * np.pi)
                x, y = rng.uniform(room[0], room[1])
                if self.put(piece, room, x, y, yaw, gap):
                    break

    def furnish(self, room: Array, kind: str) -> None:
        rng, (along_walls, in_the_open) = self.rng, furniture.ROOMS[kind]
        area = np.prod(room[1] - room[0])
        if kind == "hall" and rng.random() < 0.5:  # mostly bare floor
            area /= 8
        inset = np.array([[0.35], [-0.35]])
        self.scatter(room + inset, in_the_open, 1 + rng.poisson(area / 22), 0.5)
        self.line_walls(room, along_walls, rng.uniform(0.1, 0.4 if kind == "hall" else 0.95))
        self.line_walls(room, [furniture.wall_fitting], rng.uniform(0, 0.35))
        loose = [furniture.oddment] * 4 + [furniture.chair, furniture.cabinet, furniture.person]
        self.scatter(room, loose, rng.poisson(area * rng.uniform(0, 0.12)), 0.1)


def make_flat(
    seed: int | Sequence[int],
    kinds: Sequence[str] = (),
    meshes: Sequence[Array] = (),
    *,
    slope: float = 0,
    step_m: float = 0,
    outdoors: bool = False,
) -> Flat:
    """Rooms of these kinds (default: one to three random ones), side by side with doorways.

    `meshes` are (F, 3, 3) triangles of more furniture. The floor rises by `slope` along x, and by
    `step_m` half way. Outdoors there are no walls or ceiling, and the ground goes on.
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
    flat = Flat(shape, np.array([width, depth]), np.empty(0), rooms, slope, (width / 2, step_m))

    beyond = 15 if outdoors else 0
    profile = [(-beyond, 0), (width / 2, 0), (width / 2, step_m), (width + beyond, step_m)]
    for (x0, z0), (x1, z1) in itertools.pairwise(profile):
        z0, z1, y0, y1 = z0 + slope * x0, z1 + slope * x1, -beyond, depth + beyond
        shape.quad([(x0, y0, z0), (x1, y0, z1), (x1, y1, z1), (x0, y1, z0)])
    builder = _Builder(rng, meshes, flat)
    if not outdoors:
        height = rng.uniform(2.35, 3.3) + max(flat.floor_z(width), 0)
        shape.colour = (0.9, 0.88, 0.82)
        shape.level((0, width), (0, depth), height)
        for i, x in enumerate(edges):
            builder.wall(0, x, (0, depth), height, inner=0 < i < len(kinds))
        for room, y in ((room, y) for room in rooms for y in (0, depth)):
            span = room[0, 0] - WALL_M / 2, room[1, 0] + WALL_M / 2
            builder.wall(1, y, span, height, inner=False)
    for room, kind in zip(rooms, kinds, strict=True):
        builder.furnish(room, kind)
    flat.pieces_m = np.reshape(builder.pieces, (-1, 2, 3))
    return flat

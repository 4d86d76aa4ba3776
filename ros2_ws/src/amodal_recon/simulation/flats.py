"""A simulated place, and the placing of furniture in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.random import Generator

from amodal_recon.jit import Array
from amodal_recon.simulation import furniture
from amodal_recon.simulation.scene import Scene
from amodal_recon.simulation.shapes import Shape, Span


@dataclass
class Flat:
    """Rooms that fill the rectangle from the origin to `size_m`."""

    shape: Shape
    size_m: Array  # (2,)
    rooms_m: Array  # (R, 2, 2) lowest and highest corner of each room
    slope: float = 0  # of the floor, along x
    step: Span = (np.inf, 0)  # the x past which the floor is higher, and by how much
    pieces_m: Array = field(default_factory=lambda: np.empty((0, 2, 3)))  # furniture's corners
    doors_m: list[Array] = field(default_factory=list)  # (2, 2) the sides of each doorway

    @cached_property
    def scene(self) -> Scene:
        return self.shape.scene()

    def floor_z(self, x: float) -> float:
        return self.slope * x + (self.step[1] if x > self.step[0] else 0)

    def outline_m(self) -> Array:
        return np.array([self.rooms_m[:, 0].min(axis=0), self.rooms_m[:, 1].max(axis=0)])

    def rooms(self) -> Iterator["Flat"]:
        """Each room with only the surfaces that reach into it."""
        for room in self.rooms_m:
            middles = self.pieces_m.mean(axis=1)[:, :2]
            pieces = self.pieces_m[np.all((room[0] < middles) & (middles < room[1]), axis=1)]
            shape = self.shape.part(room[0] - 0.01, room[1] + 0.01)
            yield replace(self, shape=shape, rooms_m=room[None], pieces_m=pieces)

    def open_spot(
        self, rng: Generator, height_m: float, clearance_m: float = 0.3, area: Array | None = None
    ) -> Array:
        """A point at this height above the floor, near nothing and inside nothing."""
        low, high = self.outline_m() + np.array([[0.3], [-0.3]]) if area is None else area
        spots = rng.uniform(low, high, (24, 2))
        spots = np.c_[spots, [self.floor_z(x) + height_m for x in spots[:, 0]]]
        inside = (spots[:, None] > self.pieces_m[:, 0]) & (spots[:, None] < self.pieces_m[:, 1])
        inside[..., 2] &= spots[:, None, 2] < 1.1  # above that, a box may be a desk and its screens
        inside[..., 2] |= self.pieces_m[:, 1, 2] - self.pieces_m[:, 0, 2] > 1.38
        room = self.scene.distance_m(spots, clearance_m) - inside.all(axis=2).any(axis=1)
        return spots[room.argmax()]


class Furnisher:
    def __init__(self, rng: Generator, meshes: Sequence[Array], flat: Flat) -> None:
        self.rng, self.meshes, self.flat = rng, meshes, flat
        self.taken: list[Array] = []  # (2, 3) boxes in which nothing more may stand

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
        self.flat.pieces_m = np.r_[self.flat.pieces_m, [box]]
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

    def furnish(self, room: Array, kind: str, catalogue: furniture.Catalogue) -> None:
        rng, (along_walls, in_the_open) = self.rng, catalogue[kind]
        area = np.prod(room[1] - room[0])
        if kind == "hall" and rng.random() < 0.5:  # mostly bare floor
            area /= 8
        inset = np.array([[0.35], [-0.35]])
        self.scatter(room + inset, in_the_open, 1 + rng.poisson(area / 22), 0.5)
        self.line_walls(room, along_walls, rng.uniform(0.1, 0.4 if kind == "hall" else 0.95))
        self.line_walls(room, [furniture.wall_fitting], rng.uniform(0, 0.35))
        loose = [furniture.oddment] * 4 + [furniture.chair, furniture.cabinet, furniture.person]
        self.scatter(room, loose, rng.poisson(area * rng.uniform(0, 0.12)), 0.1)

    def keep_clear(self, axis: int, at: float, span: Span) -> None:
        """Note a doorway in a wall across `axis`, and put nothing before or behind it."""
        box = np.array([[at - 0.8, span[0], -9], [at + 0.8, span[1], 9]])
        sides = np.array([(at, span[0]), (at, span[1])])
        self.taken.append(box if axis == 0 else box[:, [1, 0, 2]])
        self.flat.doors_m.append(sides if axis == 0 else sides[:, ::-1])

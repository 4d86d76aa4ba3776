"""What a completer answers: fields on a lattice that it places in the world."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from amodal_recon.completion.ridges import ridges
from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.jit import Array


class UnusableView(InputError):
    """This view cannot be completed, though others may be."""


@dataclass
class Lattice:
    """Cubic cells in any orientation."""

    corner_m: Array  # (3,) the outer corner of cell (0, 0, 0)
    axes: Array  # (3, 3) a row for each index: the unit vector along which it grows
    cell_m: float
    shape: tuple[int, ...]

    def to_world(self, cells: Array) -> Array:
        """Of (N, 3) places in cells, where the first cell's centre is at a half."""
        return cells @ (self.cell_m * self.axes) + self.corner_m

    def to_cells(self, points_m: Array) -> Array:
        return (points_m - self.corner_m) @ (self.axes.T / self.cell_m)

    def centres_m(self) -> Array:
        """Of the lattice's shape, and then 3."""
        i, j, k = (
            np.outer(np.arange(count) + 0.5, self.cell_m * axis)
            for count, axis in zip(self.shape, self.axes, strict=True)
        )
        return (self.corner_m + i[:, None] + j)[:, :, None] + k

    def moved(self, pose: Array) -> "Lattice":
        corner_m = poses.transform(pose, self.corner_m)
        return Lattice(corner_m, self.axes @ pose[:3, :3].T, self.cell_m, self.shape)


class Patches(NamedTuple):
    """Squares of surface, as a Guess takes them."""

    points_m: Array  # (N, 3)
    normals: Array  # (N, 3) unit, of either sign
    probabilities: Array  # (N,)
    width_m: float

    @classmethod
    def none(cls) -> "Patches":
        return cls(np.empty((0, 3)), np.empty((0, 3)), np.empty(0), 0.1)

    def chosen(self, mask: Array) -> "Patches":
        return Patches(
            self.points_m[mask], self.normals[mask], self.probabilities[mask], self.width_m
        )

    def within(self, region_m: Array) -> "Patches":
        """Those that reach into a box."""
        low, high = region_m[0] - self.width_m, region_m[1] + self.width_m
        return self.chosen(np.all((low < self.points_m) & (self.points_m < high), axis=1))


@dataclass
class Completion:
    lattice: Lattice
    truncation_m: float
    distance_m: Array  # float32 by cell: unsigned, to the nearest surface, at most the truncation
    probability: Array  # float32 by cell: that a surface passes through it or close by
    fitted: Patches | None = None  # the visible surface, if its depth had to be estimated
    trusted: Array | None = None  # a mask of the cells that may hold a sheet, if not all

    @cached_property
    def sheets(self) -> Patches:
        lattice, nearness = self.lattice, 1 - self.distance_m / np.float32(self.truncation_m)
        wanted = self.probability if self.trusted is None else self.probability * self.trusted
        places, normals, probabilities = ridges(self.probability + nearness, wanted)
        return Patches(
            lattice.to_world(places), normals @ lattice.axes, probabilities, 1.25 * lattice.cell_m
        )

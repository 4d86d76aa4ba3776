"""Coloured triangles, built from boxes, cylinders and given meshes. Metres, z up."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from amodal_recon.errors import InputError
from amodal_recon.jit import Array
from amodal_recon.ply_files import read_ply
from amodal_recon.simulation.scene import Scene

Span = tuple[float, float]
GREY = (0.7, 0.7, 0.7)

_QUAD = np.array([[0, 1, 2], [0, 2, 3]])
_SIDES = np.array(
    [[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]]
)
_CUBE = np.array(list(np.ndindex(2, 2, 2)), float)[_SIDES[:, _QUAD].reshape(-1, 3)]


class Shape:
    """Each method adds to the shape and returns it."""

    def __init__(self, colour: ArrayLike = GREY) -> None:
        self.colour = colour  # of what is added next
        self._triangles: list[Array] = []
        self._colours: list[Array] = []

    @property
    def triangles(self) -> Array:
        return np.concatenate(self._triangles)

    def bounds(self) -> tuple[Array, Array]:
        axes = np.ascontiguousarray(self.triangles.reshape(-1, 3).T)
        return axes.min(axis=1), axes.max(axis=1)

    def scene(self) -> Scene:
        return Scene(self.triangles, np.concatenate(self._colours))

    def part(self, low: Array, high: Array) -> "Shape":
        """The triangles that reach into a rectangle of the floor plan."""
        triangles, part = self.triangles, Shape()
        plan = triangles[..., :2]
        reach = np.all((plan.max(axis=1) > low) & (plan.min(axis=1) < high), axis=1)
        part._triangles, part._colours = [triangles[reach]], [np.concatenate(self._colours)[reach]]
        return part

    def add(self, triangles: Array) -> "Shape":
        self._triangles.append(triangles)
        self._colours.append(np.full((len(triangles), 3), self.colour))
        return self

    def quad(self, corners: ArrayLike) -> "Shape":
        return self.add(np.asarray(corners, float)[_QUAD])

    def level(self, x: Span, y: Span, z: float) -> "Shape":
        return self.quad([(x[0], y[0], z), (x[1], y[0], z), (x[1], y[1], z), (x[0], y[1], z)])

    def box(self, x: Span, y: Span, z: Span, lean: float = 0) -> "Shape":
        """`lean` shifts the top along y."""
        triangles = _CUBE * (x[1] - x[0], y[1] - y[0], z[1] - z[0]) + (x[0], y[0], z[0])
        triangles[..., 1] += lean * _CUBE[..., 2]
        return self.add(triangles)

    def wall(self, axis: int, at: float, thickness: float, along: Span, z: Span) -> "Shape":
        """A box across the x axis (0) or the y axis (1)."""
        across = at - thickness / 2, at + thickness / 2
        return self.box(*((across, along) if axis == 0 else (along, across)), z)

    def post(self, x: float, y: float, width: float, z: Span) -> "Shape":
        return self.box((x - width / 2, x + width / 2), (y - width / 2, y + width / 2), z)

    def turned(
        self, x: float, y: float, profile: ArrayLike, depth: float = 1, sides: int = 8
    ) -> "Shape":
        """A closed solid of revolution from (radius, z) pairs, squeezed along y by `depth`."""
        pairs = np.asarray(profile, float)
        radii, heights = np.r_[0, pairs[:, 0], 0], np.r_[pairs[0, 1], pairs[:, 1], pairs[-1, 1]]
        angles = np.linspace(0, 2 * np.pi, sides + 1)
        rings = np.empty((len(radii), sides + 1, 3))
        rings[..., 0] = x + np.outer(radii, np.cos(angles))
        rings[..., 1] = y + np.outer(radii, np.sin(angles)) * depth
        rings[..., 2] = heights[:, None]
        quads = np.stack([rings[:-1, :-1], rings[:-1, 1:], rings[1:, 1:], rings[1:, :-1]], axis=2)
        return self.add(quads.reshape(-1, 4, 3)[:, _QUAD].reshape(-1, 3, 3))

    def place(
        self, other: "Shape", x: float = 0, y: float = 0, z: float = 0, yaw: float = 0
    ) -> "Shape":
        cos, sin = np.cos(yaw), np.sin(yaw)
        turn = np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])
        self._triangles.append(
            (other.triangles.reshape(-1, 3) @ turn + (x, y, z)).reshape(-1, 3, 3)
        )
        self._colours.append(np.concatenate(other._colours))
        return self


def read_meshes(folder: Path, are_rooms: bool = False) -> list[Array]:
    """The (F, 3, 3) triangles of each PLY file in a folder, in metres with z up.

    Furniture is stood on the origin. Rooms stay as they are, and must have their floor at z = 0.
    """
    largest_m = 60 if are_rooms else 10
    files = sorted(file for file in folder.glob("*") if file.suffix.lower() == ".ply")
    if not files:
        raise InputError(f"There are no .ply meshes in {folder}.")
    meshes = []
    for file in files:
        try:
            ply = read_ply(file)
            vertices = np.column_stack([ply["vertex"][axis] for axis in "xyz"]).astype(float)
            polygons = ply["face"][ply["face"].properties[0].name]
            fans = [(p[0], p[i], p[i + 1]) for p in polygons for i in range(1, len(p) - 1)]
            triangles = vertices[np.array(fans)]
        except (KeyError, ValueError, IndexError) as error:
            raise InputError(f"{file} is not a PLY mesh ({error}).") from None
        low, high = triangles.min(axis=(0, 1)), triangles.max(axis=(0, 1))
        if not np.max(high - low) < largest_m:
            raise InputError(f"{file} is over {largest_m:g} units across: it must be in metres.")
        meshes.append(triangles if are_rooms else triangles - [*(low + high)[:2] / 2, low[2]])
    return meshes


def pick(rng: np.random.Generator, *options: float) -> float:
    return options[rng.integers(len(options))]

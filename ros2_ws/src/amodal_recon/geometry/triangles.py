"""Triangles that answer rays and distances exactly."""

import math
from typing import NamedTuple

import numpy as np

from amodal_recon.geometry.vectors import along, cross, dot, floor, row, scale, sub
from amodal_recon.jit import Array, Vector, inline, kernel

CORNER, EDGE_1, EDGE_2, NORMAL, LOW, HIGH = range(0, 18, 3)  # columns of a face


class Grid(NamedTuple):
    """Faces sorted into cubic cells, and measured in cells from the grid's corner."""

    shape: Vector
    faces: Array  # (F, 18)
    starts: Array  # (cells + 1,) into `members`
    members: Array


class TriangleGrid:
    def __init__(self, triangles_m: Array, least_cell_m: float) -> None:
        """`triangles_m` is (F, 3, 3). Those with no area are left out."""
        normals = np.cross(*(triangles_m[:, 1:] - triangles_m[:, :1]).swapaxes(0, 1))
        sizes = np.linalg.norm(normals, axis=1, keepdims=True)
        self.has_area = real = sizes[:, 0] > 1e-10
        self.triangles_m, self.normals = triangles_m[real], normals[real] / sizes[real]
        self.low_m, self.high_m = triangles_m.min(axis=(0, 1)), triangles_m.max(axis=(0, 1))
        box_m3 = float(np.prod(self.high_m - self.low_m + 5 * least_cell_m))
        self._cell_m = max(least_cell_m, (box_m3 / max(2e5, 4 * len(triangles_m))) ** (1 / 3))
        self._corner_m = self.low_m - 0.4 * self._cell_m
        corners = self._to_cells(self.triangles_m)
        edges = (corners[:, 1:] - corners[:, :1]).reshape(-1, 6)
        faces = np.hstack([corners[:, 0], edges, self.normals, corners.min(1), corners.max(1)])
        x, y, z = (int(size) + 1 for size in self._to_cells(self.high_m))
        starts = np.zeros(x * y * z + 1, np.int64)
        _sort(Grid((x, y, z), faces, starts, np.empty(0, np.int32)))
        starts = np.cumsum(starts)
        self._grid = Grid((x, y, z), faces, starts, np.empty(starts[-1], np.int32))
        _sort(self._grid)

    def _to_cells(self, points_m: Array) -> Array:
        return np.ascontiguousarray((points_m - self._corner_m) / self._cell_m, float)

    def cast(self, origins_m: Array, directions: Array) -> tuple[Array, Array]:
        """For (N, 3) rays: the multiple of the direction that hits, or inf; and the face hit."""
        origins = self._to_cells(np.broadcast_to(origins_m, directions.shape))
        lengths, faces = np.empty(len(directions)), np.zeros(len(directions), np.int32)
        _cast(self._grid, origins, np.ascontiguousarray(directions / self._cell_m), lengths, faces)
        return lengths, faces

    def distance_m(self, points_m: Array, limit_m: float) -> Array:
        """From each of (N, 3) points to the nearest surface, at most `limit_m`."""
        distances = np.empty(len(points_m))
        _measure(self._grid, self._to_cells(points_m), limit_m / self._cell_m, distances)
        return distances * self._cell_m


@kernel
def _sort(grid: Grid) -> None:
    """With no room for members, count them; then, given each cell's end, fill it to its start."""
    for face in range(len(grid.faces)):
        low, high = floor(row(grid.faces, face, LOW)), floor(row(grid.faces, face, HIGH))
        corner, normal = row(grid.faces, face, CORNER), row(grid.faces, face, NORMAL)
        reach = 0.501 * (abs(normal[0]) + abs(normal[1]) + abs(normal[2]))
        for x in range(low[0], high[0] + 1):
            for y in range(low[1], high[1] + 1):
                for z in range(low[2], high[2] + 1):
                    if abs(dot(sub((x + 0.5, y + 0.5, z + 0.5), corner), normal)) > reach:
                        continue
                    cell = (x * grid.shape[1] + y) * grid.shape[2] + z
                    if len(grid.members):
                        grid.starts[cell] -= 1
                        grid.members[grid.starts[cell]] = face
                    else:
                        grid.starts[cell] += 1


@inline
def _intersect(faces: Array, face: int, origin: Vector, ray: Vector) -> float:
    first, second = row(faces, face, EDGE_1), row(faces, face, EDGE_2)
    offset = sub(origin, row(faces, face, CORNER))
    p, q = cross(ray, second), cross(offset, first)
    inverse = 1 / dot(first, p)
    u, v, t = dot(offset, p) * inverse, dot(ray, q) * inverse, dot(second, q) * inverse
    return t if u >= -1e-9 and v >= -1e-9 and u + v <= 1 + 1e-9 and t > 1e-9 else math.inf


@inline
def _exit(cell: int, origin: float, ray: float) -> float:
    return (cell + (ray > 0) - origin) / ray if ray else math.inf


@kernel
def _cast(grid: Grid, origins: Array, rays: Array, lengths: Array, faces: Array) -> None:
    nx, ny, nz = grid.shape
    for i in range(len(rays)):
        origin, ray, best, entry = row(origins, i, 0), row(rays, i, 0), math.inf, 0.0
        for axis in range(3):
            if ray[axis]:
                side = 1e-6 if ray[axis] > 0 else grid.shape[axis] - 1e-6
                entry = max(entry, (side - origin[axis]) / ray[axis])
        x, y, z = floor(along(origin, ray, entry))
        while 0 <= x < nx and 0 <= y < ny and 0 <= z < nz:
            cell = (x * ny + y) * nz + z
            for member in range(grid.starts[cell], grid.starts[cell + 1]):
                t = _intersect(grid.faces, grid.members[member], origin, ray)
                if t < best:
                    best, faces[i] = t, grid.members[member]
            tx, ty = _exit(x, origin[0], ray[0]), _exit(y, origin[1], ray[1])
            leave = min(tx, ty, _exit(z, origin[2], ray[2]))
            if not best > leave:
                break
            if leave == tx:
                x += 1 if ray[0] > 0 else -1
            elif leave == ty:
                y += 1 if ray[1] > 0 else -1
            else:
                z += 1 if ray[2] > 0 else -1
        lengths[i] = best


@inline
def _to_segment(offset: Vector, edge: Vector) -> float:
    gap = sub(offset, scale(edge, min(max(dot(offset, edge) / dot(edge, edge), 0.0), 1.0)))
    return dot(gap, gap)


@inline
def _nearer(faces: Array, face: int, point: Vector, best: float) -> float:
    """The squared distance to a face, if below `best`."""
    boxed = 0.0
    for axis in range(3):
        gap = max(faces[face, LOW + axis] - point[axis], point[axis] - faces[face, HIGH + axis])
        boxed += max(gap, 0.0) ** 2
    offset, normal = sub(point, row(faces, face, CORNER)), row(faces, face, NORMAL)
    height = dot(offset, normal) ** 2
    if max(boxed, height) >= best:
        return best
    first, second = row(faces, face, EDGE_1), row(faces, face, EDGE_2)
    u, v = dot(cross(offset, second), normal), dot(cross(first, offset), normal)
    if u >= 0 and v >= 0 and u + v <= dot(cross(first, second), normal):
        return height
    third = _to_segment(sub(offset, first), sub(second, first))
    return min(best, _to_segment(offset, first), _to_segment(offset, second), third)


@kernel
def _measure(grid: Grid, points: Array, limit: float, distances: Array) -> None:
    nx, ny, nz = grid.shape
    for i in range(len(points)):
        point, best = row(points, i, 0), limit * limit
        low = floor(along(point, (1.0, 1.0, 1.0), -limit))
        high = floor(along(point, (1.0, 1.0, 1.0), limit))
        bottom, top = max(low[2], 0), min(high[2] + 1, nz)
        for x in range(max(low[0], 0), min(high[0] + 1, nx) if bottom < top else 0):
            for y in range(max(low[1], 0), min(high[1] + 1, ny)):
                column = (x * ny + y) * nz
                for member in range(grid.starts[column + bottom], grid.starts[column + top]):
                    best = _nearer(grid.faces, grid.members[member], point, best)
        distances[i] = math.sqrt(best)

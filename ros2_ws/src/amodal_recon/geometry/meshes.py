"""Triangle meshes with a colour and a source at each vertex."""

import math
from dataclasses import dataclass

import numpy as np

from amodal_recon.geometry.cells import find_or_add, new_table
from amodal_recon.geometry.vectors import add, cross, dot, floor, put, row, scale, sub
from amodal_recon.jit import Array, kernel, plain


@dataclass
class Mesh:
    vertices_m: Array  # (V, 3) float64
    faces: Array  # (F, 3) int32, anticlockwise from the side that was seen
    colours: Array  # (V, 3) uint8
    sources: Array  # (V,) uint8: 0 observed, 1 fitted, 2 predicted

    def areas_m2(self) -> Array:
        """(3,) by source. A face has the worst of its corners'."""
        totals = np.zeros(3)
        _add_areas(self.vertices_m, self.faces, plain(self.sources, np.uint8), totals)
        return totals

    def coarsened(self, faces: int) -> "Mesh":
        """For display: at most about so many faces, by merging the vertices in each cell of a
        grid. Each keeps the looks of its first."""
        if len(self.faces) <= faces:
            return self
        some = self.vertices_m[self.faces[:: len(self.faces) // 1000 + 1]]
        doubled_m2 = np.linalg.norm(np.cross(*np.diff(some, axis=1).swapaxes(0, 1)), axis=1).mean()
        cell_m, count = math.sqrt(doubled_m2 * len(self.faces) / faces), -1
        numbers, firsts = np.empty(len(self.vertices_m), np.int32), np.empty(faces, np.int32)
        while count < 0:  # scraps and specks fill more cells than their area says
            sums, table = np.zeros((faces, 4)), new_table(faces)
            count = _merge(self.vertices_m, cell_m, table, numbers, firsts, sums)
            cell_m = 1.5 * cell_m + 1e-6
        kept, firsts = np.empty_like(self.faces), firsts[:count]
        kept = kept[: _renumber(self.faces, numbers, kept)]
        vertices_m = sums[:count, :3] / sums[:count, 3:]
        return Mesh(vertices_m, kept, self.colours[firsts], self.sources[firsts])


@kernel
def _add_areas(vertices: Array, faces: Array, sources: Array, totals: Array) -> None:
    for face in range(len(faces)):
        i, j, k = faces[face, 0], faces[face, 1], faces[face, 2]
        first = row(vertices, i, 0)
        normal = cross(sub(row(vertices, j, 0), first), sub(row(vertices, k, 0), first))
        totals[max(sources[i], sources[j], sources[k])] += math.sqrt(dot(normal, normal)) / 2


@kernel
def _merge(
    vertices: Array, cell: float, table: Array, numbers: Array, firsts: Array, sums: Array
) -> int:
    """Returns the number of cells, or -1 if there are more than `firsts` has room for."""
    count, origin = 0, row(vertices, 0, 0)
    for i in range(len(vertices)):
        if count == len(firsts):
            return -1
        point = row(vertices, i, 0)
        numbers[i] = at = find_or_add(table, floor(scale(sub(point, origin), 1 / cell)), count)
        if at == count:
            firsts[at], count = i, count + 1
        put(sums, at, 0, add(row(sums, at, 0), point))
        sums[at, 3] += 1
    return count


@kernel
def _renumber(faces: Array, numbers: Array, kept: Array) -> int:
    count = 0
    for face in range(len(faces)):
        i, j, k = numbers[faces[face, 0]], numbers[faces[face, 1]], numbers[faces[face, 2]]
        put(kept, count, 0, (i, j, k))
        count += (i != j) & (j != k) & (k != i)
    return count

"""Zero sets as triangles."""

from typing import NamedTuple

import numpy as np
from skimage.measure import marching_cubes

from amodal_recon.jit import Array

CLEAR = 1e-4  # cells


class Triangles(NamedTuple):
    vertices: Array  # (V, 3) float64
    faces: Array  # (F, 3) int32, anticlockwise from outside

    def only(self, kept: Array) -> "Triangles":
        """The faces in a mask, and the vertices that they use."""
        faces, used = self.faces[kept], np.zeros(len(self.vertices), bool)
        used[faces] = True
        return Triangles(self.vertices[used], (np.cumsum(used, dtype=np.int32) - 1)[faces])

    def edges(self) -> Array:
        """(3 F, 2), once for each face that has them."""
        return np.stack([self.faces, np.roll(self.faces, 1, 1)], -1).reshape(-1, 2)

    def rim(self) -> Array:
        """The vertices on edges that only one face has. Around any other vertex, each neighbour
        is once before it and once after it."""
        before, after = (np.roll(self.faces, way, 1).ravel() for way in (1, -1))
        return np.flatnonzero(np.bincount(self.faces.ravel(), before - after))

    def face_normals(self) -> Array:
        """Each twice as long as its face is large."""
        a, b, c = (self.vertices[corner] for corner in self.faces.T)
        return np.cross(b - a, c - a)

    def vertex_normals(self) -> Array:
        corners, count = self.faces.ravel(), len(self.vertices)
        sums = [np.bincount(corners, axis.repeat(3), count) for axis in self.face_normals().T]
        return np.column_stack(sums) / (np.linalg.norm(sums, axis=0)[:, None] + 1e-300)


def zero_set(values: Array) -> Triangles:
    """Of a field in cells, which it may change. There is none in a cell with a NaN corner."""
    missing = np.isnan(values)
    filled = np.where(missing, np.float32(1), values) if missing.any() else values
    # A vertex right on a node would belong to several edges.
    filled[(filled < CLEAR) & (filled > -CLEAR)] = CLEAR
    if not filled.min() < 0 < filled.max():
        return Triangles(np.empty((0, 3)), np.empty((0, 3), np.int32))
    vertices, faces = marching_cubes(filled, 0)[:2]
    triangles = Triangles(vertices.astype(float), faces)
    if filled is values:
        return triangles
    missing = missing[1:] | missing[:-1]
    missing = missing[:, 1:] | missing[:, :-1]
    missing = missing[:, :, 1:] | missing[:, :, :-1]
    cells = np.minimum(vertices[faces].mean(axis=1).astype(int), np.subtract(missing.shape, 1))
    return triangles.only(~missing[tuple(cells.T)])

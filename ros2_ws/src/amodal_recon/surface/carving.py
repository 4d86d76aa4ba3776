"""Takes away the surface that a sensor's rays passed through. Units are cells."""

import numpy as np

from amodal_recon.geometry.triangles import TriangleGrid
from amodal_recon.jit import Array
from amodal_recon.surface.contours import Triangles

NOISE = 1.0  # a return less far than this behind a face's plane is that surface's own


def carved(mesh: Triangles, origin: Array, returns: Array) -> Triangles:
    normals = mesh.face_normals()
    mesh = mesh.only(np.linalg.norm(normals, axis=1) > 1e-8)
    if not len(mesh.faces):
        return mesh
    grid, kept = TriangleGrid(mesh.vertices[mesh.faces], 2.0), np.ones(len(mesh.faces), bool)
    starts = np.broadcast_to(origin, returns.shape)
    while len(returns):
        rays = returns - starts
        shares, faces = grid.cast(starts, rays)
        met = shares < 1
        rays, shares, faces = rays[met], shares[met], faces[met]
        behind = (1 - shares) * np.abs(np.einsum("ij,ij->i", rays, grid.normals[faces]))
        kept[faces[behind > NOISE]] = False
        shares += 1e-4 / np.linalg.norm(rays, axis=1)
        starts, returns = (
            (starts[met] + rays * shares[:, None])[shares < 1],
            returns[met][shares < 1],
        )
    return mesh.only(kept)

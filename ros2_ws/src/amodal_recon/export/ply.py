"""Meshes as binary PLY."""

from pathlib import Path

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.ply_files import read_ply

COLOURS = "red", "green", "blue"
FLOAT_REACH_M = 8000  # float32 keeps a millimetre up to here
FLOAT_REACH_SIZES = 100  # and, in any units, a hundred-thousandth of the mesh


def write_mesh(mesh: Mesh, path: Path) -> None:
    """Written directly: plyfile takes a Python call for each face."""
    size = np.ptp(mesh.vertices_m, axis=0).max() if len(mesh.vertices_m) else 0
    far = np.abs(mesh.vertices_m).max(initial=0) > min(FLOAT_REACH_M, FLOAT_REACH_SIZES * size)
    name, kind = ("double", "<f8") if far else ("float", "<f4")
    vertices = np.empty(len(mesh.sources), [("at", kind, 3), ("rgb", "u1", 3), ("source", "u1")])
    vertices["at"], vertices["rgb"] = mesh.vertices_m, mesh.colours
    vertices["source"] = mesh.sources
    faces = np.empty(len(mesh.faces), [("count", "u1"), ("corners", "<i4", 3)])
    faces["count"], faces["corners"] = 3, mesh.faces
    header = [
        "ply",
        "format binary_little_endian 1.0",
        "comment source: 0 observed, 1 fitted, 2 predicted",
        f"element vertex {len(vertices)}",
        *(f"property {name} {axis}" for axis in "xyz"),
        *(f"property uchar {field}" for field in (*COLOURS, "source")),
        f"element face {len(faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    with path.open("wb") as file:
        file.writelines(["\n".join(header).encode(), vertices.data, faces.data])


def read_mesh(path: Path) -> Mesh:
    """One that `write_mesh` wrote."""
    data = read_ply(path, has_only_triangles=True)
    try:
        vertices, faces = data["vertex"], np.array(data["face"]["vertex_indices"], "i4")
        at, rgb = (np.column_stack([vertices[n] for n in names]) for names in ("xyz", COLOURS))
        mesh = Mesh(at.astype(float), faces.reshape(-1, 3), rgb, np.array(vertices["source"]))
        if np.isfinite(at).all() and np.all((faces >= 0) & (faces < len(at))):
            return mesh
    except (KeyError, ValueError):
        pass
    raise InputError(f"{path} is not one of our meshes, or is damaged.")

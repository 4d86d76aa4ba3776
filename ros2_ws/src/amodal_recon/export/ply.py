"""Meshes as binary PLY."""

from pathlib import Path
from typing import BinaryIO

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.jit import Array
from amodal_recon.ply_files import read_ply

ROWS = 100_000  # at a time
COLOURS = "red", "green", "blue"
FLOAT_REACH_M = 8000  # float32 keeps a millimetre up to here
FLOAT_REACH_SIZES = 100  # and, in any units, a hundred-thousandth of the mesh


def write_mesh(mesh: Mesh, path: Path) -> None:
    """Written directly: plyfile takes a Python call for each face."""
    low, high = mesh.vertices_m.min(initial=0), mesh.vertices_m.max(initial=0)
    some = mesh.vertices_m[:: len(mesh.vertices_m) // ROWS + 1]
    size = np.ptp(some, axis=0).max() if len(some) else 0
    far = max(-low, high) > min(FLOAT_REACH_M, FLOAT_REACH_SIZES * size)
    name, kind = ("double", "<f8") if far else ("float", "<f4")
    header = [
        "ply",
        "format binary_little_endian 1.0",
        "comment source: 0 observed, 1 fitted, 2 predicted",
        f"element vertex {len(mesh.sources)}",
        *(f"property {name} {axis}" for axis in "xyz"),
        *(f"property uchar {field}" for field in (*COLOURS, "source")),
        f"element face {len(mesh.faces)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    with path.open("wb") as file:
        file.write("\n".join(header).encode())
        _write_rows(file, (mesh.vertices_m, kind), (mesh.colours, "u1"), (mesh.sources, "u1"))
        _write_rows(file, (np.broadcast_to(3, len(mesh.faces)), "u1"), (mesh.faces, "<i4"))


def _write_rows(file: BinaryIO, *columns: tuple[Array, str]) -> None:
    layout = np.dtype([("", kind, values.shape[1:]) for values, kind in columns])
    for start in range(0, len(columns[0][0]), ROWS):
        parts = [values[start : start + ROWS] for values, _ in columns]
        file.write(np.rec.fromarrays(parts, layout).data)


def read_mesh(path: Path) -> Mesh:
    """One that `write_mesh` wrote."""
    data = read_ply(path, has_only_triangles=True)
    try:
        vertices, faces = data["vertex"], np.array(data["face"]["vertex_indices"], "i4")
        at = np.stack([vertices[axis] for axis in "xyz"], axis=1, dtype=float)
        rgb = np.column_stack([vertices[name] for name in COLOURS])
        mesh = Mesh(at, faces.reshape(-1, 3), rgb, np.array(vertices["source"]))
        if np.isfinite(at).all() and faces.min(initial=0) >= 0 and faces.max(initial=-1) < len(at):
            return mesh
    except (KeyError, TypeError, ValueError):
        pass
    raise InputError(f"{path} is not one of our meshes, or is damaged.")

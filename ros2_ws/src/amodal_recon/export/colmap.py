"""Cameras and points as a binary COLMAP model, which unlike its text form takes any file name."""

import os
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.jit import Array

PINHOLE = 1
MOST_POINTS = 50_000
_POINT = [("id", "<u8"), ("at", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("track", "<u8")]


def write_colmap(
    names: Sequence[str], cameras: Sequence[Camera], places: Array, mesh: Mesh, folder: Path
) -> None:
    """The points are some of the mesh's vertices, and have no tracks."""
    lenses = list(dict.fromkeys(cameras))
    camera_rows = [
        struct.pack("<IiQQ4d", i, PINHOLE, c.width, c.height, c.fx, c.fy, c.cx + 0.5, c.cy + 0.5)
        for i, c in enumerate(lenses, 1)
    ]
    values = poses.to_rows(poses.invert(places))[:, [6, 3, 4, 5, 0, 1, 2]]
    image_rows = [
        struct.pack("<I7dI", i, *row, lenses.index(camera) + 1) + os.fsencode(name) + bytes(9)
        for i, (name, camera, row) in enumerate(zip(names, cameras, values, strict=True), 1)
    ]
    chosen = np.arange(0, len(mesh.colours), len(mesh.colours) // MOST_POINTS + 1)
    points = np.zeros(len(chosen), _POINT)
    points["id"] = chosen + 1
    points["at"] = mesh.vertices_m[chosen]
    points["rgb"] = mesh.colours[chosen]
    folder.mkdir(parents=True)
    for name, count, data in (
        ("cameras", len(lenses), b"".join(camera_rows)),
        ("images", len(names), b"".join(image_rows)),
        ("points3D", len(points), points.tobytes()),
    ):
        (folder / f"{name}.bin").write_bytes(struct.pack("<Q", count) + data)

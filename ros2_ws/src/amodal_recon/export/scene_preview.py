"""A scene's preview.png: a row of panels with titles."""

from pathlib import Path

import cv2
import numpy as np

from amodal_recon.export.pictures import BAR, PANEL, write_png, write_text
from amodal_recon.export.rendering import render
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.jit import Array
from amodal_recon.scenes.paths import spline_poses
from amodal_recon.scenes.scene import Scene

NEAR = 2.0  # times the usual depth; far scraps would leave the rest tiny


def write_scene_preview(
    scene: Scene, photo: Array, mesh: Mesh, path: Path, panorama: Array | None = None
) -> None:
    """`photo` is the first input."""
    middle = (len(scene.poses) - 1) // 2
    pose = spline_poses(scene.poses, np.array([middle + 0.5]))[0]
    camera = scene.camera.resized(*_fitted_size(*scene.camera.shape))
    x, y = scene.poses[:, :2, 2].sum(axis=0)
    ranges = np.linalg.norm(mesh.vertices_m - pose[:3, 3], axis=1)
    near = mesh.faces[ranges[mesh.faces[:, 0]] < NEAR * scene.depth_ahead()]
    panels = [
        ("An input", photo),
        (
            "Between two inputs",
            scene.render(pose, camera, scene.stamps_s[middle : middle + 2].mean()),
        ),
        ("Mesh", render(mesh, [(near, mesh.colours)], PANEL, np.arctan2(y, x) + 0.25, 0.3)[0]),
    ]
    picture = np.full((PANEL + BAR, 3 * PANEL, 3), 255, np.uint8)
    for i, (title, image) in enumerate(panels):
        width, height = _fitted_size(*image.shape[:2])
        left, top = i * PANEL + (PANEL - width) // 2, BAR + (PANEL - height) // 2
        fitted = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
        picture[top : top + height, left : left + width] = fitted
        write_text(picture, title, i * PANEL + 16, 28, 0.7)
    if panorama is not None:
        wide = cv2.resize(panorama, (3 * PANEL, 3 * PANEL * len(panorama) // panorama.shape[1]))
        picture = np.vstack([picture, np.full_like(picture[:BAR], 255), wide])
        write_text(
            picture,
            "Panorama: the video's path in orange, planned paths in blue",
            16,
            len(picture) - len(wide) - 12,
            0.7,
        )
    write_png(picture, path)


def _fitted_size(height: int, width: int) -> tuple[int, int]:
    ratio = (PANEL - 16) / max(height, width)
    return max(round(width * ratio), 1), max(round(height * ratio), 1)

"""A scene's surface: as a mesh, and as guesses for the map."""

from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from amodal_recon.geometry.cells import number_cells
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.jit import Array
from amodal_recon.mapping.fusion import fuse
from amodal_recon.mapping.guesses import Guess, Maker
from amodal_recon.mapping.meshing import Mesher
from amodal_recon.mapping.volume import State, Volume
from amodal_recon.priors.filling import filled_depth
from amodal_recon.priors.views import View
from amodal_recon.scenes.splats.aligning import rendered_view
from amodal_recon.scenes.splats.model import Splats
from amodal_recon.sensors.frames import ColourView, DepthFrame
from amodal_recon.settings import Settings

VOXELS_AHEAD, REACH_VOXELS = 150, 600  # to the typical depth, and to the furthest
UNITS_A_VOXEL = 100
AGREEMENT = 0.05  # of the depth
PATCH_M, REGION_M = 0.04, 40.0


def scene_mesh(shown: Sequence[tuple[Splats, View]], origin: Array, threads: int) -> Mesh:
    """The views' sure depth, fused where the splats bear it out. Their own is smeared at edges."""
    ahead = min(VOXELS_AHEAD, shown[0][1].camera.fx / 2)
    voxel = float(np.median([view.typical_depth for _, view in shown])) / ahead
    # The map's fusion suits rooms, so the scene is scaled to one.
    volume, scale = Volume(0.02), 0.02 / voxel
    settings = Settings(max_range=REACH_VOXELS * volume.voxel_m, threads=threads)
    for frame in _frames(shown, voxel, scale):
        fuse(volume, frame, settings)
    mesh = Mesher(threads).mesh(volume)
    sources = np.full(len(mesh.sources), State.FITTED, np.uint8)
    return Mesh(mesh.vertices_m / scale + origin, mesh.faces, mesh.colours, sources)


def _frames(
    shown: Sequence[tuple[Splats, View]], voxel: float, scale: float
) -> Iterable[DepthFrame]:
    for splats, view in shown:
        # Noisy depth gives noisy normals, and those a bristly mesh.
        depth = np.exp(cv2.bilateralFilter(np.log(filled_depth(view.depth)), 7, 0.02, 3))
        drawn = rendered_view(splats, view.camera, view.pose).depth
        kept = (view.confidence > 0) & (np.abs(drawn / depth - 1) < AGREEMENT)
        units = np.where(kept & (depth < REACH_VOXELS * voxel), depth / voxel * UNITS_A_VOXEL, 0)
        pose = view.pose.copy()
        pose[:3, 3] *= scale
        yield DepthFrame(
            stamp_s=0,
            pose=pose,
            depth=units.round().astype(np.uint16),
            metres_per_unit=scale * voxel / UNITS_A_VOXEL,
            camera=view.camera,
            colour=ColourView(view.rgb, view.camera, pose),
        )


def as_guesses(mesh: Mesh) -> list[Guess]:
    """Of a metric scene, in regions that fit into a message."""
    a, b, c = (mesh.vertices_m[corner] for corner in mesh.faces.T)
    normals = np.cross(b - a, c - a)
    doubled_m2 = np.linalg.norm(normals, axis=1)
    if not (sound := doubled_m2 > 1e-12).any():
        return []
    patch_m = min(max(float(np.median(doubled_m2)) ** 0.5, PATCH_M), 0.6)
    points_m, normals = (a + b + c)[sound] / 3, normals[sound] / doubled_m2[sound, None]
    kept = number_cells(points_m // patch_m)[2]
    points_m, normals = points_m[kept], normals[kept]
    low_m, high_m = np.floor(points_m.min(axis=0)) - 1, np.ceil(points_m.max(axis=0)) + 1
    cells, guesses = (points_m - low_m) // REGION_M, []
    for cell in np.unique(cells, axis=0):
        inside, corner_m = (cells == cell).all(axis=1), low_m + REGION_M * cell
        region_m = np.array([corner_m, np.minimum(corner_m + REGION_M, high_m)])
        patches = points_m[inside], normals[inside], np.ones(inside.sum()), 1.5 * patch_m
        guesses.append(Guess(State.FITTED, region_m, *patches, Maker.SCENE))
    return guesses

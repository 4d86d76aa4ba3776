"""For completers that read one view: which view serves each core of the map."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from amodal_recon.completion.cores import Core, centre_of, cores_near, ground_z_m
from amodal_recon.completion.fields import Patches
from amodal_recon.geometry import poses
from amodal_recon.geometry.cells import number_cells
from amodal_recon.jit import Array
from amodal_recon.mapping.fusion import range_m
from amodal_recon.mapping.reposing import Correction
from amodal_recon.mapping.terrain import Terrain
from amodal_recon.sensors.frames import NO_RETURN, ColourFrame, DepthFrame, Frame
from amodal_recon.sensors.localiser import place
from amodal_recon.settings import Settings

View = DepthFrame | ColourFrame
ACROSS = 24  # rays, by which a view is judged
LEAST_RAYS = 48  # that a view needs to have a depth for
FADING = 0.97  # of a kept view's merit for each later one, so that views stay fresh
FITTED_CELL_M = 0.04
STEEPEST = 0.15  # cosine between a ray and a normal; below it, pixels span an edge


def furthest_m(view: View, settings: Settings) -> float:
    return range_m(view, 1.0, settings)[1]


def view_centre(terrain: Terrain, core: Core, view: View) -> Array:
    """On the ground, or under the camera where none is known."""
    ground_m = ground_z_m(terrain, core)
    return centre_of(core, view.pose[2, 3] - 1 if ground_m is None else ground_m)


class _Kept(NamedTuple):
    view: View
    merit: float
    odometer_m: float


class KeyViews:
    """Holds at most one view for each core: the one that sees the most of it."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._kept = settings, dict[Core, _Kept]()

    def add(self, frame: Frame, odometer_m: float = 0) -> list[Core]:
        """Returns the cores that the frame was kept for."""
        if not isinstance(frame, View):
            return []
        far_m = furthest_m(frame, self._settings)
        points_m = self._samples_m(frame, far_m)
        if len(points_m) < LEAST_RAYS:
            return []
        areas = np.minimum(points_m[:, 2] / far_m, 0.6).repeat(4) ** 2
        near = cores_near(poses.transform(frame.pose, points_m)[:, :2]).astype(int)
        _, which, firsts = number_cells(np.c_[near, 0 * near[:, 0]])
        taken = []
        for (x, y), merit in zip(near[firsts].tolist(), np.bincount(which, areas), strict=True):
            merit *= 1 if frame.colour else 0.01
            if (kept := self._kept.get((x, y))) and kept.merit > merit:
                self._kept[x, y] = kept._replace(merit=FADING * kept.merit)
            else:
                self._kept[x, y] = _Kept(frame, merit, odometer_m)
                taken.append((x, y))
        return taken

    @staticmethod
    def _samples_m(view: View, far_m: float) -> Array:
        if isinstance(view, DepthFrame):
            return view.points_m(far_m, max(view.camera.width // ACROSS, 1))
        rays = view.colour.camera.resized(8, 6).rays().reshape(-1, 3)
        return (rays[:, None] * np.linspace(0.1, 0.9, 5)[:, None] * far_m).reshape(-1, 3)

    def by_core(self) -> dict[Core, View]:
        """With the cores of each view together, so that it is completed once."""
        ordered = sorted(
            self._kept.items(), key=lambda item: (item[1].view.stamp_s, id(item[1].view))
        )
        return {core: kept.view for core, kept in ordered}

    def take(self, core: Core) -> View | None:
        return kept.view if (kept := self._kept.pop(core, None)) else None

    def follow(self, correction: Correction) -> None:
        each, self._kept = {id(kept.view): kept for kept in self._kept.values()}, {}
        for view, _, odometer_m in each.values():
            moved = replace(view)
            if view.colour:
                moved.colour = replace(view.colour)
            place(moved, correction.at(np.array([odometer_m]))[0])
            self.add(moved, odometer_m)


def depth_patches(frame: DepthFrame, range_m: float) -> Patches:
    """The surface in a depth image, in the world."""
    depth_m = np.where((frame.depth > 0) & (frame.depth < NO_RETURN), frame.depth, np.nan)
    points = frame.camera.rays() * (depth_m * frame.metres_per_unit)[..., None]
    normals = np.cross(points[4:, 2:-2] - points[:-4, 2:-2], points[2:-2, 4:] - points[2:-2, :-4])
    points, normals = points[2:-2, 2:-2].reshape(-1, 3), normals.reshape(-1, 3)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-20
    facing = np.abs(np.sum(normals * points, axis=1)) / np.linalg.norm(points, axis=1)
    kept = np.flatnonzero((facing > STEEPEST) & (points[:, 2] < range_m))
    kept = kept[number_cells(points[kept] // FITTED_CELL_M)[2]]
    points_m, normals = (
        poses.transform(frame.pose, points[kept]),
        normals[kept] @ frame.pose[:3, :3].T,
    )
    return Patches(points_m, normals, np.ones(len(kept)), 1.5 * FITTED_CELL_M)

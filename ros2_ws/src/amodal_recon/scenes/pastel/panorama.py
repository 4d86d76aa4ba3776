"""Panoramic alignment: where a video's view ends, and paths that lead outwards from there."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.priors.filling import filled_depth
from amodal_recon.priors.views import View

NEAREST_SHARE = 0.3  # of the points, that do not count towards the centre
DIRECTIONS, LENGTH = 8, 2
STEP_RAD = np.radians(12)
WIDTH, HEIGHT = 900, 300  # of the picture


class Path(NamedTuple):
    frame: int  # that it starts from
    poses: Array  # (LENGTH, 4, 4)


class Panorama:
    """All that the views saw, by its direction from a robust centre; straight ahead is at 0, 0."""

    def __init__(self, views: Sequence[View]) -> None:
        small = [replace(view, depth=filled_depth(view.depth)) for view in views]
        self._points = np.array([poses.transform(v.pose, v.points().reshape(-1, 3)) for v in small])
        self._colours = np.array([view.rgb.reshape(-1, 3) for view in small])
        self._places = np.array([view.pose for view in views])
        depths = np.array([view.depth.ravel() for view in small])
        near, far = np.quantile(depths, (NEAREST_SHARE, 0.9))  # the sky would drag it away
        self.centre = self._points[(depths >= near) & (depths <= far)].mean(axis=0)
        mean = Rotation.from_matrix(self._places[:, :3, :3]).mean().as_matrix()
        self._axes = mean @ poses.BODY_FROM_OPTICAL[:3, :3].T
        self._ranges = np.linalg.norm(self._points - self.centre, axis=2)
        self.safety_radius = float(np.median(self._ranges) * np.tan(STEP_RAD))

    def angles(self, rays: Array) -> Array:
        """(..., 2) radians to the left and up."""
        x, y, z = np.moveaxis(rays @ self._axes, -1, 0)
        return np.stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))], axis=-1)

    def paths(self) -> list[Path]:
        """One for each direction, from the camera that saw furthest that way."""
        angles, tree = self.angles(self._points - self.centre), cKDTree(self._points.reshape(-1, 3))
        # Beyond a right angle lies what is in front of the centre; the seam is there too.
        counts = (self._ranges > self.safety_radius) & (np.abs(angles[..., 0]) < 0.6 * np.pi)
        found = []
        for turn in np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS:
            direction = np.array([np.cos(turn), np.sin(turn)])
            frame = int(np.quantile(np.where(counts, angles @ direction, -9), 0.9, axis=1).argmax())
            start = self._places[frame]
            room = min(self.safety_radius, tree.query(start[:3, 3])[0] / 2)
            for share in (1, 0.5, 0.25):
                path = between(start, self._swung(start, share * STEP_RAD * direction))
                if tree.query(path[:, :3, 3])[0].min() >= room:
                    found.append(Path(frame, path))
                    break
        return found

    def _swung(self, pose: Array, angles: Array) -> Array:
        """About the centre, so that it looks past that further to the left and up."""
        turn = Rotation.from_rotvec(self._axes @ (0, -angles[1], angles[0])).as_matrix()
        return poses.compose(turn, self.centre - turn @ self.centre) @ pose

    def picture(self, paths: Sequence[Path]) -> Array:
        """From the cameras' mean place, since from the centre a wall is seen edge on. Arrows show
        where the cameras look."""
        rays = self._points.reshape(-1, 3) - self._places[:, :3, 3].mean(axis=0)
        order = np.argsort(-np.linalg.norm(rays, axis=1))
        angles = self.angles(rays[order])
        low, high = np.quantile(angles, (0.002, 0.998), axis=0)
        zoom = np.min(np.array([WIDTH, HEIGHT]) / (high - low + 1.5 * STEP_RAD))

        def pixels(at: Array) -> Array:
            at = (WIDTH / 2, HEIGHT / 2) - zoom * (at - (low + high) / 2)
            return at.round().clip(0, (WIDTH - 3, HEIGHT - 3)).astype(np.int32)

        image, (u, v) = np.full((HEIGHT, WIDTH, 3), 225, np.uint8), pixels(angles).T
        for right, down in np.ndindex(3, 3):
            image[v + 2 - down, u + 2 - right] = self._colours.reshape(-1, 3)[order]
        looks = pixels(self.angles(self._places[:, :3, 2]))
        cv2.polylines(image, [looks], False, (235, 110, 40), 2, cv2.LINE_AA)
        for frame, path in paths:
            ends = looks[frame].tolist(), pixels(self.angles(path[-1, :3, 2])).tolist()
            cv2.arrowedLine(image, *ends, (90, 140, 255), 2, cv2.LINE_AA)
        return image


def between(start: Array, end: Array) -> Array:
    """SLERP and a straight line, from after the start to the end."""
    first, last = poses.to_rows(np.array([start, end]))[:, None].repeat(LENGTH, axis=1)
    return poses.blend(first, last, np.arange(1, LENGTH + 1) / LENGTH)


def extrapolated_paths(views: Sequence[View]) -> list[Path]:
    """The paper's baseline: the video's own motion, continued past each end."""
    first, last = views[0].pose, views[-1].pose
    return [
        Path(frame, between(pose, pose @ poses.invert(other) @ pose))
        for frame, pose, other in ((0, first, last), (len(views) - 1, last, first))
    ]

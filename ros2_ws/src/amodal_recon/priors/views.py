"""Posed images with depth, which all priors give or take, and how well they agree."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array


@dataclass(eq=False)
class View:
    name: str
    rgb: Array  # (height, width, 3) uint8
    camera: Camera
    pose: Array  # world from optical frame
    depth: Array  # (height, width) float32 z; NaN where there is none
    confidence: Array  # (height, width) float32 up to 1; 0 where the depth is a mere guess

    @classmethod
    def without_depth(cls, name: str, rgb: Array, camera: Camera, pose: Array) -> "View":
        nothing = np.zeros(camera.shape, np.float32)
        return cls(name, rgb, camera, pose, nothing + np.nan, nothing)

    @property
    def position(self) -> Array:
        return self.pose[:3, 3]

    @property
    def typical_depth(self) -> float:
        sure = self.confidence > 0
        return float(np.nanmedian(self.depth[sure] if sure.any() else self.depth))

    def resized(self, width: int, height: int) -> "View":
        size = width, height
        return replace(
            self,
            rgb=cv2.resize(self.rgb, size, interpolation=cv2.INTER_AREA),
            camera=self.camera.resized(width, height),
            depth=cv2.resize(self.depth, size, interpolation=cv2.INTER_NEAREST_EXACT),
            confidence=cv2.resize(self.confidence, size, interpolation=cv2.INTER_NEAREST_EXACT),
        )

    def reduced(self, factor: float) -> "View":
        return self.resized(*(max(round(side / factor), 1) for side in self.camera.shape[::-1]))

    def points(self) -> Array:
        """(height, width, 3) in the camera's frame."""
        return self.camera.rays().astype(np.float32) * self.depth[..., None]

    def seen_from(self, camera: Camera, pose: Array) -> Array:
        """(3, height, width) float32: each pixel's column, row and depth in another camera."""
        mapping = pixel_mapping(self, camera, pose).astype(np.float32)
        v, u = (axis.astype(np.float32) for axis in np.indices(self.camera.shape, sparse=True))
        x, y, z = ((a * u + b * v + c) * self.depth + d for a, b, c, d in mapping)
        ahead = np.where(z > 0, z, np.nan)
        return np.stack([x / ahead, y / ahead, ahead])


def pixel_mapping(view: View, camera: Camera, pose: Array) -> Array:
    """(3, 4), from (column, row, 1, 1 / depth) to another camera's homogeneous pixels."""
    mapping = camera.matrix @ (poses.invert(pose) @ view.pose)[:3]
    return np.c_[mapping[:, :3] @ np.linalg.inv(view.camera.matrix), mapping[:, 3]]


def sampled(image: Array, at: Array, interpolation: int = cv2.INTER_NEAREST) -> Array:
    """The image at the (2 or more, height, width) columns and rows; 0 beyond it."""
    u, v = np.nan_to_num(at[:2], nan=-9).clip(-9, 30_000)
    return cv2.remap(image, u, v, interpolation)


class Comparison(NamedTuple):
    """Of each pixel's point, with what another view has there."""

    at: Array  # as `View.seen_from`
    beyond: Array  # the share by which the point is further than that; NaN outside
    slip_px: Array  # how far from the pixel the other's point falls
    confidence: Array  # the other's

    def agrees(self, share: float) -> Array:
        return np.abs(self.beyond) < share


def compare(view: View, other: View) -> Comparison:
    at, back = view.seen_from(other.camera, other.pose), other.seen_from(view.camera, view.pose)
    depth, v, u = sampled(other.depth, at), *np.indices(view.camera.shape, np.float32, sparse=True)
    beyond = at[2] / np.where(depth > 0, depth, np.nan) - 1
    slip_px = np.hypot(sampled(back[0], at) - u, sampled(back[1], at) - v)
    return Comparison(at, beyond, slip_px + 0 * beyond, sampled(other.confidence, at))


def neighbours(pose: Array, depth: float, views: Sequence[View], count: int) -> list[View]:
    """Those that are nearest to a pose that looks at things `depth` away, nearest first."""
    return sorted(views, key=lambda view: separation(pose, view.pose, depth))[:count]


def separation(a: Array, b: Array, depth: float) -> Any:
    """About the angle between (..., 4, 4) cameras' views of things `depth` away, in radians."""
    turned, moved = (np.linalg.norm((a - b)[..., :3, column], axis=-1) for column in (2, 3))
    return moved / depth + 0.3 * turned

"""Depth cameras and lidars, with the faults of real ones. Poses are body poses: x forward."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from numpy.random import Generator

from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.sensors.frames import SWEEP_POSES, ColourView, DepthFrame, ScanFrame, Sweep
from amodal_recon.simulation.scene import Scene

LIGHT = np.array([0.35, 0.5, 0.79])


def _misjudge(pose: Array, error_m: float, rng: Generator) -> Array:
    """The pose as localisation reports it, off by about `error_m` at two metres."""
    yaw, pitch, roll = rng.normal(0, error_m / 4, 3)
    return pose @ poses.from_angles(rng.normal(0, error_m / 2, 3), yaw, pitch, roll)


def _blotches(rng: Generator, shape: tuple[int, ...], across: int) -> Array:
    """Smooth noise of unit spread, with about so many features across the image."""
    coarse = rng.standard_normal((max(across * shape[0] // shape[1], 2), across), np.float32)
    return cv2.resize(coarse, shape[::-1], interpolation=cv2.INTER_CUBIC)


@dataclass(frozen=True)
class DepthCamera:
    camera: Camera = Camera.with_view(320, 240, 70)  # noqa: RUF009
    noise_per_m: float = 0.0015  # times depth squared gives sigma
    holes: float = 0.03  # share of pixels lost in patches; above 0, glancing views are lost too
    pose_error_m: float = 0.003
    range_m: tuple[float, float] = (0.3, 8.0)
    colour: bool = True
    dark: float = 0.0  # share of materials that return nothing, as screens and black cloth do
    warp: float = 0.0  # spread of a smooth error in the scale of depth across the image

    @cached_property
    def _rays(self) -> Array:
        return self.camera.rays().reshape(-1, 3)

    def look(self, scene: Scene, body: Array, rng: Generator, stamp_s: float = 0) -> DepthFrame:
        pose, shape = body @ poses.BODY_FROM_OPTICAL, self.camera.shape
        rays = self._rays @ pose[:3, :3].T
        lengths, faces = scene.cast(pose[:3, 3], rays)
        normals, depth = scene.normals[faces], np.minimum(lengths, 60).reshape(shape)
        noise = 0.8 * _blotches(rng, shape, 40) + 0.6 * rng.standard_normal(shape, np.float32)
        valid = (depth > self.range_m[0]) & (depth < self.range_m[1])
        if self.holes:
            facing = np.abs(np.einsum("ij,ij->i", normals, rays)).reshape(shape)
            patches = _blotches(rng, shape, 14)
            valid &= patches > np.quantile(patches[::4, ::4], self.holes)
            valid &= facing > 0.09 + 0.04 * noise
        if self.dark:
            valid &= (scene.colours[faces] @ (977, 1999, 3571) % 1 >= self.dark).reshape(shape)
        if self.warp:
            depth = depth * (1 + self.warp * _blotches(rng, shape, 3))
        millimetres = np.where(valid, 1000 * (depth + self.noise_per_m * depth**2 * noise), 0)
        reported, view = _misjudge(pose, self.pose_error_m, rng), None
        if self.colour:
            shade = (0.75 + 0.25 * np.abs(normals @ LIGHT)) * np.isfinite(lengths)
            rgb = 255 * scene.colours[faces] * shade[:, None]
            view = ColourView(rgb.astype(np.uint8).reshape(*shape, 3), self.camera, reported)
        return DepthFrame(
            stamp_s=stamp_s,
            pose=reported,
            depth=np.rint(millimetres).astype(np.uint16),
            metres_per_unit=0.001,
            camera=self.camera,
            colour=view,
        )


@dataclass(frozen=True)
class Lidar:
    """A spinning lidar; with one beam, a 2D laser. Lost returns are NaN, and open sky is +inf."""

    beams: int = 16
    columns: int = 900
    elevation_deg: tuple[float, float] = (-15, 15)
    noise_m: float = 0.01
    dropouts: float = 0.01
    pose_error_m: float = 0.002

    def look(
        self,
        scene: Scene,
        body: Array,
        rng: Generator,
        stamp_s: float = 0,
        end: Array | None = None,
    ) -> ScanFrame:
        """One turn, during which the sensor moves from `body` to `end`."""
        share = np.arange(self.columns).repeat(self.beams) / self.columns
        elevations = np.linspace(*self.elevation_deg, self.beams) if self.beams > 1 else np.zeros(1)
        up, around = np.radians(np.tile(elevations, self.columns)), 2 * np.pi * share - np.pi
        local = np.c_[np.cos(up) * np.cos(around), np.cos(up) * np.sin(around), np.sin(up)]
        ends = poses.to_rows(np.array([body, body if end is None else end]))
        index = np.rint(share * (SWEEP_POSES - 1)).astype(np.uint8)
        first, last = ends[:, None].repeat(SWEEP_POSES, axis=1)
        path = poses.blend(first, last, np.linspace(0, 1, SWEEP_POSES))
        rays = np.einsum("nij,nj->ni", path[index, :3, :3], local)
        ranges = scene.cast(path[index, :3, 3], rays)[0] + rng.normal(0, self.noise_m, len(rays))
        ranges[rng.random(len(rays)) < self.dropouts] = np.nan
        with np.errstate(invalid="ignore"):
            points = (local * ranges[:, None]).astype(np.float32)
        path = _misjudge(body, self.pose_error_m, rng) @ poses.invert(body) @ path
        return ScanFrame(
            stamp_s=stamp_s,
            pose=path[0],
            points=points,
            sweep=None if end is None else Sweep(path, index),
            planar=self.beams == 1,
        )

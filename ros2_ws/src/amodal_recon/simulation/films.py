"""A patterned room in which things walk and bend, and what cameras see of it."""

from dataclasses import dataclass

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.sensors.frames import ColourView, DepthFrame
from amodal_recon.simulation.scene import Scene
from amodal_recon.simulation.shapes import Shape

PATTERN_M = 0.5, 0.17, 0.07
OVERSAMPLING = 2
NOISE_PER_M = 0.001  # times depth squared gives sigma


@dataclass
class _Walker:
    """A pillar that crosses the room, turning, while its top sways."""

    shape: Shape
    start_m: Array
    velocity: Array  # metres a second
    phase: float

    def triangles(self, time_s: float) -> Array:
        x, y, z = np.moveaxis(self.shape.triangles, 2, 0)
        bend, yaw = 0.45 * np.sin(2.5 * time_s + self.phase) * z, self.phase + 0.5 * time_s
        reach = y + z * bend / 2
        bent = np.stack([x, reach, z * np.sinc(bend / np.pi) - y * np.sin(bend)], axis=2)
        return poses.transform(poses.from_angles(self.start_m + time_s * self.velocity, yaw), bent)


class Stage:
    """Cameras belong near (-1, 0, 1.2), looking along x."""

    def __init__(self, seed: int, walkers: int = 2) -> None:
        rng, room = np.random.default_rng(seed), Shape((0.8, 0.75, 0.65))
        room.box((-3.01, 3.51), (-3.01, 3.01), (0.01, 2.71))
        for y in (-2.2, -0.9, 0.4, 1.6):
            room.colour = rng.uniform(0.3, 0.9, 3)
            (x, width, height) = rng.uniform((1.9, 0.4, 0.5), (2.7, 0.8, 1.6))
            room.box((x, x + 0.6), (y, y + width), (0, height))
        self.static, self._noise, self._walkers = room.scene(), rng.random((3, 32, 32, 32)), []
        for number in range(walkers):
            heights = np.linspace(0.02, rng.uniform(1.1, 1.5), 14)
            profile = np.c_[0.17 + 0.04 * np.sin(5 * heights), heights]
            shape = Shape(rng.uniform(0.3, 1, 3)).turned(0, 0, profile, sides=12)
            side = (-1) ** number
            start_m = (1.3 - 0.5 * number, side * 0.9, 0)
            velocity = (0, -side * rng.uniform(0.4, 0.6), 0)
            self._walkers.append(
                _Walker(shape, np.array(start_m), np.array(velocity), rng.uniform(0, 6))
            )

    def _pattern(self, points_m: Array) -> Array:
        layers = [
            map_coordinates(noise, points_m.T / size_m, order=1, mode="grid-wrap")
            for noise, size_m in zip(self._noise, PATTERN_M, strict=True)
        ]
        tint, blobs, specks = np.tanh(np.array([[3], [15], [6]]) * (np.array(layers) - 0.5))
        return (0.7 + 0.15 * blobs + 0.12 * specks)[:, None] + np.outer(tint, (0.12, 0, -0.12))

    def shoot(self, camera: Camera, pose: Array, time_s: float = 0) -> tuple[DepthFrame, Array]:
        """With the mask of what moves. The pose is world from optical frame."""
        fine = camera.resized(OVERSAMPLING * camera.width, OVERSAMPLING * camera.height)
        origin_m, rays = pose[:3, 3], fine.rays().reshape(-1, 3) @ pose[:3, :3].T
        depth_m, faces = self.static.cast(origin_m, rays)
        rest_m, colours = origin_m + depth_m[:, None] * rays, self.static.colours[faces]
        moving = np.zeros(len(rays), bool)
        for walker in self._walkers:
            now = Scene(triangles := walker.triangles(time_s), np.zeros((len(triangles), 3)))
            lengths, faces = now.cast(origin_m, rays)
            moving |= (hit := lengths < depth_m)
            depth_m[hit], colours[hit] = lengths[hit], walker.shape.colour
            # The pattern is painted on, so a point is looked up where it was at rest.
            corners = now.triangles_m[faces[hit]]
            rest = walker.shape.triangles[now.has_area][faces[hit]]
            offsets = origin_m + lengths[hit, None] * rays[hit] - corners[:, 0]
            shares = offsets[:, None] @ np.linalg.pinv(corners[:, 1:] - corners[:, :1])
            rest_m[hit] = 1.5 * (rest[:, 0] + (shares @ (rest[:, 1:] - rest[:, :1]))[:, 0])
        rgb = (255 * colours * self._pattern(rest_m)).clip(0, 255).reshape(*fine.shape, 3)
        rgb = cv2.resize(rgb, camera.shape[::-1], interpolation=cv2.INTER_AREA).astype(np.uint8)
        blocks = depth_m.reshape(camera.height, OVERSAMPLING, camera.width, OVERSAMPLING)
        depth_m = blocks.mean(axis=(1, 3))
        is_edge = np.ptp(blocks, axis=(1, 3)) > 0.03 * depth_m  # where a sensor has no return
        depth_m += (
            NOISE_PER_M
            * depth_m**2
            * np.random.default_rng(round(1000 * time_s)).normal(size=camera.shape)
        )
        frame = DepthFrame(
            stamp_s=time_s,
            pose=pose,
            depth=np.rint(1000 * depth_m * ~is_edge).astype(np.uint16),
            metres_per_unit=0.001,
            camera=camera,
            colour=ColourView(rgb, camera, pose),
        )
        return frame, moving.reshape(blocks.shape).sum(axis=(1, 3)) > 0


def camera_pose(y_m: float, yaw: float = 0.0, x_m: float = -1.0, z_m: float = 1.2) -> Array:
    return poses.from_angles((x_m, y_m, z_m), yaw, 0.15) @ poses.BODY_FROM_OPTICAL

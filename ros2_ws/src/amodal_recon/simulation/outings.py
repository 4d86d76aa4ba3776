"""Random places, and what random sensors see on short runs through them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.sensors.frames import Frame
from amodal_recon.simulation.devices import DepthCamera, Lidar
from amodal_recon.simulation.flats import Flat
from amodal_recon.simulation.homes import make_home
from amodal_recon.simulation.rooms import make_flat
from amodal_recon.simulation.shapes import Shape, pick
from amodal_recon.simulation.streets import make_street

# The first word of a seed, which keeps apart the places used for each purpose.
TRAINING, SCORING, TUNING = range(3)
LIDARS = ((16, (-15, 15)), (32, (-25, 15)), (40, (-45, 45)), (64, (-25, 2)))  # beams, degrees


@dataclass(frozen=True)
class Places:
    """Meshes are (F, 3, 3) triangles. Given `rooms` stand in for the simulated ones."""

    furniture: Sequence[Array] = ()
    rooms: Sequence[Array] = ()

    def pick(self, seed: Sequence[int], outdoors: bool = False) -> Flat:
        rng = np.random.default_rng([*seed, 2])
        if outdoors:
            return make_street(seed)
        if self.rooms:
            triangles = self.rooms[int(rng.integers(len(self.rooms)))]
            low, high = Shape().add(triangles).bounds()
            size_m, shape = (high - low)[:2], Shape().add(triangles - [*low[:2], 0])
            return Flat(shape, size_m, np.array([[(0, 0), size_m]]))
        if rng.random() < 0.72:
            return make_home(seed, self.furniture)
        uneven = rng.random()
        slope = rng.uniform(-0.12, 0.12) if uneven < 0.1 else 0
        step_m = rng.uniform(-0.2, 0.2) if uneven > 0.95 else 0
        kinds = ["hall"] * int(rng.random() < 0.4)
        return make_flat(seed, kinds, self.furniture, slope=slope, step_m=step_m)


def any_camera(rng: Generator, width: int = 160, colour: bool = False) -> DepthCamera:
    u, view_deg = rng.uniform, pick(rng, 55, 58, 62, 70, 87)
    return DepthCamera(
        Camera.with_view(width, round(width * (0.75 if view_deg < 80 else 0.58)), view_deg),
        noise_per_m=u(0.0005, 0.004),
        holes=u(0.001, 0.35) ** 2,
        pose_error_m=u(0, pick(rng, 0.015, 0.06)),
        range_m=(u(0.3, 0.55), u(3.5, 7)),
        colour=colour,
        dark=pick(rng, 0, u(0, 0.2)),
        warp=u(0, 0.008),
    )


def viewpoint(flat: Flat, rng: Generator, on_robot: bool) -> tuple[Array, float, float]:
    """A position, yaw and pitch, most often facing furniture."""
    u = rng.uniform
    spot = flat.open_spot(rng, u(0.2, 1.2) if on_robot else u(1, 1.8))
    yaw, pitch = u(0, 2 * np.pi), u(-0.1, 0.35) if on_robot else u(-0.1, 0.7)
    boxes = flat.pieces_m
    if len(boxes) and rng.random() < (0.5 if on_robot else 0.9):
        sizes = boxes[:, 1] - boxes[:, 0]
        liking = np.prod(np.minimum(sizes, (3, 3, 1.2)) + 0.1, axis=1) ** 0.7
        low, high = boxes[rng.choice(len(boxes), p=liking / liking.sum())]
        middle = (low + high)[:2] / 2
        rooms = flat.rooms_m[((flat.rooms_m[:, 0] < middle) & (middle < flat.rooms_m[:, 1])).all(1)]
        around = np.array([low[:2], high[:2]]) + np.array([[-1], [1]]) * u(0.2, 3)
        for room in rooms[:1]:
            area = np.clip(around, room[0] + 0.2, room[1] - 0.2)
            spot = flat.open_spot(rng, spot[2] - flat.floor_z(spot[0]), area=area)
        high = np.minimum(high, (np.inf, np.inf, low[2] + 1.4))
        dx, dy, dz = u(low + (high - low) * (0, 0, 0.3), high) - spot
        yaw = np.arctan2(dy, dx) + rng.normal(0, 0.2)
        pitch = pitch if on_robot else np.clip(np.arctan2(-dz, np.hypot(dx, dy)), -0.2, 0.9)
    if rng.random() < 0.12:  # looking down, so that the air above the far floor stays unseen
        pitch = u(0.4, 0.9)
    return spot, yaw, pitch


def camera_run(
    flat: Flat, rng: Generator, count: int, with_laser: bool = False, colour: bool = False
) -> Iterator[Frame]:
    """Views from a hand that wanders, or from a robot that drives the way it looks."""
    device, laser = any_camera(rng, colour=colour), Lidar(1, 600)
    on_robot = with_laser or rng.random() < (0.25 if count == 1 else 0.65)
    spot, yaw, pitch = viewpoint(flat, rng, on_robot)
    turn, laser_m = rng.normal(0, 0.25 if on_robot else 0.45), rng.uniform(0.15, 0.35)
    for _ in range(count):
        roll = rng.normal(0, 0.01 if on_robot else pick(rng, 0.05, 0.05, 0.4))
        yield device.look(flat.scene, poses.from_angles(spot, yaw, pitch, roll), rng)
        if with_laser:
            low = poses.from_angles((*spot[:2], flat.floor_z(spot[0]) + laser_m), yaw)
            yield laser.look(flat.scene, low, rng)
        heading = yaw if on_robot else rng.uniform(0, 2 * np.pi)
        moved = _step(flat, spot, heading, rng.uniform(0.2, 0.8))
        blocked = on_robot and np.linalg.norm(moved - spot) < 0.15
        spot, yaw = moved, yaw + (np.copysign(0.8, turn) if blocked else rng.normal(turn, 0.2))


def lidar_run(flat: Flat, rng: Generator) -> list[Frame]:
    beams, elevation_deg = LIDARS[rng.integers(len(LIDARS))]
    noise_m, pose_error_m = rng.uniform((0.005, 0), (0.025, 0.03))
    device = Lidar(beams, 600, elevation_deg, noise_m, pose_error_m=pose_error_m)
    spot = flat.open_spot(rng, rng.uniform(0.3, 1.8))
    frames: list[Frame] = []
    for _ in range(rng.integers(1, 4)):
        body = poses.from_angles(spot, rng.uniform(0, 6), rng.normal(0, 0.06))
        frames.append(device.look(flat.scene, body, rng))
        spot = _step(flat, spot, rng.uniform(0, 2 * np.pi), rng.uniform(0.2, 1.2))
    return frames


def _step(flat: Flat, spot: Array, heading: float, length_m: float) -> Array:
    """Cut short before anything in the way."""
    direction = np.array([np.cos(heading), np.sin(heading), flat.slope * np.cos(heading)])
    clear_m = flat.scene.cast(spot, direction[None])[0][0]
    moved = spot + direction * np.clip(clear_m - 0.35, 0, length_m)
    moved[:2] = np.clip(moved[:2], 0.2, flat.size_m - 0.2)
    return moved

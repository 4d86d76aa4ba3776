"""Training examples: simulated sensors, fused by the real mapper, beside the exact truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from amodal_recon.completion.window import TRUNCATION_M, Window, read_window
from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.mapping.fusion import fuse
from amodal_recon.mapping.volume import Volume
from amodal_recon.sensors.frames import Frame
from amodal_recon.settings import Settings
from amodal_recon.simulation.devices import DepthCamera, Lidar
from amodal_recon.simulation.rooms import Flat, make_flat

TRAINING = 0  # the first word of a training seed, which keeps other flats apart
EXAMPLES_PER_FLAT = 4


@dataclass
class Example:
    window: Window
    distance_m: Array  # from each cell's centre to the true surface, truncated


def examples(seed: Sequence[int], meshes: Sequence[Array] = ()) -> Iterator[Example]:
    """A few examples from one random flat."""
    rng = np.random.default_rng([*seed, 1])
    uneven = rng.random()
    flat = make_flat(
        seed,
        meshes=meshes,
        slope=rng.uniform(-0.12, 0.12) if uneven < 0.04 else 0,
        step_m=rng.uniform(-0.2, 0.2) if uneven > 0.98 else 0,
        outdoors=rng.random() < 0.05,
    )
    for _ in range(EXAMPLES_PER_FLAT):
        kind = rng.random()
        if kind < 0.84:
            count = 1 if kind < 0.52 else int(rng.integers(2, 9 if kind < 0.74 else 24))
            voxel_m, frames = 0.05, _camera_run(flat, rng, count)
        else:
            voxel_m, frames = rng.choice([0.05, 0.05, 0.1]), _lidar_run(flat, rng, kind > 0.94)
        # The map's axes are not the walls'.
        yaw = rng.uniform(0, 2 * np.pi) if rng.random() < 0.75 else rng.normal(0, 0.04)
        map_from_flat = poses.from_angles(rng.uniform(0, 0.1, 3), yaw)
        volume, settings = Volume(voxel_m), Settings(threads=1)
        for frame in frames:
            frame.pose = map_from_flat @ frame.pose
            fuse(volume, frame, settings)
        seen = poses.transform(poses.invert(map_from_flat), volume.surfels().points_m)
        seen = seen[np.all((seen[:, :2] > -1) & (seen[:, :2] < flat.size_m + 1), axis=1)]
        if len(seen) < 40:
            continue
        x, y, _ = seen[rng.integers(len(seen), size=3)].mean(axis=0) + rng.normal(0, 0.5, 3)
        ground_m = np.array([x, y, flat.floor_z(x) + rng.normal(0, 0.02)])
        window = read_window(volume, *poses.transform(map_from_flat, ground_m))
        centres = poses.transform(poses.invert(map_from_flat), window.centres_m().reshape(-1, 3))
        truth = flat.scene.distance_m(centres, TRUNCATION_M)
        yield Example(window, truth.reshape(window.free.shape).astype(np.float32))


def _camera_run(flat: Flat, rng: Generator, count: int) -> list[Frame]:
    """Views from a robot or a hand, most of them of furniture."""
    u, view_deg = rng.uniform, rng.choice([58, 62, 70, 87])
    device = DepthCamera(
        Camera.with_view(176, 132 if view_deg < 80 else 104, view_deg),
        noise_per_m=u(0.0005, 0.004),
        holes=u(0.001, 0.4) ** 2,
        pose_error_m=u(0, rng.choice([0.015, 0.06])),
        range_m=(u(0.3, 0.55), u(3.5, 7)),
        colour=False,
    )
    on_robot = rng.random() < 0.3
    spot = flat.open_spot(rng, u(0.2, 1.2) if on_robot else u(1, 1.8))
    yaw, pitch = u(0, 2 * np.pi), u(-0.1, 0.35) if on_robot else u(-0.1, 0.7)
    if len(flat.pieces_m) and rng.random() < 0.85:
        boxes = flat.pieces_m
        gaps = np.linalg.norm(np.clip(spot, boxes[:, 0], boxes[:, 1]) - spot, axis=1)
        inward = np.minimum(boxes.mean(axis=1)[:, :2], flat.size_m - boxes.mean(axis=1)[:, :2])
        liking = np.exp(-gaps / 1.2) * np.where(inward.min(axis=1) > 1, 2.5, 1)
        liking *= np.prod(boxes[:, 1] - boxes[:, 0] + 0.1, axis=1) ** 0.6
        low, high = boxes[rng.choice(len(boxes), p=liking / liking.sum())]
        dx, dy, dz = rng.uniform(low + (high - low) * (0, 0, 0.3), high) - spot
        yaw = np.arctan2(dy, dx) + rng.normal(0, 0.15)
        pitch = pitch if on_robot else np.clip(np.arctan2(-dz, np.hypot(dx, dy)), -0.2, 0.9)
    if rng.random() < 0.15:  # looking down, so that the air above the far floor stays unseen
        pitch = np.radians(view_deg) * u(0.4, 0.8)
    frames: list[Frame] = []
    turn = rng.normal(0, 0.45)
    for _ in range(count):
        roll = rng.normal(0, 0.01 if on_robot else rng.choice([0.05, 0.05, 0.4]))
        frames.append(device.look(flat.scene, poses.from_angles(spot, yaw, pitch, roll), rng))
        spot, yaw = _wander(flat, rng, spot, u(0, 0.7)), yaw + turn + rng.normal(0, 0.2)
    return frames


def _lidar_run(flat: Flat, rng: Generator, planar: bool) -> list[Frame]:
    beams, elevation_deg = [(16, (-15, 15)), (32, (-25, 15)), (40, (-45, 45))][rng.integers(3)]
    noise_m, pose_error_m = rng.uniform((0.005, 0), (0.02, 0.03))
    device = Lidar(1 if planar else beams, 600, elevation_deg, noise_m, pose_error_m=pose_error_m)
    spot = flat.open_spot(rng, rng.uniform(0.15, 0.45) if planar else rng.uniform(0.3, 1.8))
    frames: list[Frame] = []
    for _ in range(rng.integers(1, 12 if planar else 5)):
        body = poses.from_angles(spot, rng.uniform(0, 6), rng.normal(0, 0.005 if planar else 0.1))
        frames.append(device.look(flat.scene, body, rng))
        spot = _wander(flat, rng, spot, rng.uniform(0.2, 1.2))
    return frames


def _wander(flat: Flat, rng: Generator, spot: Array, length_m: float) -> Array:
    """A step in a random direction, cut short before anything in the way."""
    heading = rng.uniform(0, 2 * np.pi)
    direction = np.array([np.cos(heading), np.sin(heading), flat.slope * np.cos(heading)])
    clear_m = flat.scene.cast(spot, direction[None])[0][0]
    moved = spot + direction * np.clip(clear_m - 0.35, 0, length_m)
    moved[:2] = np.clip(moved[:2], 0.2, flat.size_m - 0.2)
    return moved

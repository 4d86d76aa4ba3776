"""Simulated hazards, each scored from 0 to 1 on the `map` grid, with the least that will do."""

from functools import partial
from itertools import pairwise

import numpy as np
from scipy.spatial import cKDTree

from amodal_recon.api import Mapper, Settings
from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.simulation.devices import DepthCamera, Lidar
from amodal_recon.simulation.rooms import make_flat
from amodal_recon.simulation.shapes import Shape
from amodal_recon.simulation.tours import tour

CAMERA, LIDAR, LASER = (
    DepthCamera(Camera.with_view(640, 480, 70), colour=False),
    Lidar(),
    Lidar(1, 720),
)
MOUNTS = {CAMERA: (0.6, 0.3), LIDAR: (0.6, 0), LASER: (0.25, 0)}  # height and pitch


def drive(shape, device, xs, seed, slope=0.0, mapper=None) -> Mapper:
    """Along x, with no base frame to give the ground away."""
    mapper, rng = mapper or Mapper(), np.random.default_rng(seed)
    scene, (height, pitch), y = shape.scene(), MOUNTS[device], rng.uniform(-0.1, 0.1)
    for x in xs:
        body = poses.from_angles((x, y, slope * x + height), rng.normal(0, 0.02), pitch - slope)
        mapper.add(device.look(scene, body, rng))
    return mapper


def hall() -> Shape:
    return Shape().box((-6, 4.5), (-3, 3), (0, 2.6))


def pole(device, seed) -> float:
    """The robot comes up to it and backs away, so that most of the last beams miss it."""
    x, y = np.random.default_rng(seed).uniform((2, -0.4), (2.5, 0.4))
    xs = np.r_[np.linspace(-1, 1, 10), np.linspace(1, -2, 30)]
    grids = drive(hall().post(x, y, 0.01, (0, 1.5)), device, xs, seed).grids()
    return float(np.hypot(*(grids.centres_m(grids.map == 100) - (x, y)).T).min() < 0.05)


def _barrier(grids, edge_x, depth_m=0.2) -> float:
    """The share of lines towards an edge that meet an obstacle at it, and none before."""
    xs, ys = np.meshgrid(np.arange(edge_x - 1, edge_x + depth_m, 0.025), np.arange(-0.7, 0.7, 0.05))
    values = grids.at("map", np.c_[xs.ravel(), ys.ravel()]).reshape(xs.shape)
    clear = np.all(values[:, xs[0] < edge_x - 0.1 - 3 * grids.resolution_m] == 0, axis=1)
    return float(np.mean(clear & np.any(values == 100, axis=1)))


def kerb(device, seed) -> float:
    x = np.random.default_rng(seed).uniform(2.5, 2.7)
    shape = Shape().level((-20, 20), (-20, 20), 0).box((x, 20), (-20, 20), (0, 0.15))
    return _barrier(drive(shape, device, np.linspace(-2, 1.2, 30), seed).grids(), x)


def pallets(device, seed) -> float:
    """The share of lines onto 15 cm pallets, 2 to 5 m off, that are blocked."""
    blocked = []
    for x in np.random.default_rng(seed).uniform(2, 3.5 if device is CAMERA else 5, 8):
        shape = Shape().level((-20, 20), (-20, 20), 0).box((x, x + 1.2), (-0.8, 0.8), (0, 0.15))
        xs = np.linspace(-1, 0, 2 if device is CAMERA else 10)
        blocked.append(_barrier(drive(shape, device, xs, seed).grids(), x, 0.6))
    return float(np.mean(blocked))


def stair_down(device, seed) -> float:
    x = np.random.default_rng(seed).uniform(2.5, 2.7)
    shape = Shape().box((-20, x), (-20, 20), (-2, 0)).level((x, 20), (-20, 20), -1.36)
    for step in range(1, 8):
        shape.box((x, x + 0.28 * step), (-20, 20), (-2, -0.17 * step))
    shape.box((x + 4, x + 4.2), (-20, 20), (-2, 2))
    return _barrier(drive(shape, device, np.linspace(-2, 1.7, 30), seed).grids(), x)


def slope(grade, seed) -> float:
    """The share of cells with a return that are free, from level ground onto a ramp."""
    shape = Shape().level((-30, 0), (-30, 30), 0)
    shape.quad([(0, -30, 0), (30, -30, 30 * grade), (30, 30, 30 * grade), (0, 30, 0)])
    mapper = drive(shape, LIDAR, np.linspace(-4, 0, 15), seed)
    grids = drive(shape, LIDAR, np.linspace(0.3, 5, 15), seed, grade, mapper).grids()
    cells = np.unique(mapper.volume.surfels().points_m[:, :2] // grids.resolution_m, axis=0)
    seen = grids.at("map", (cells + 0.5) * grids.resolution_m)
    return float(np.mean(seen == 0))


def table(seed) -> float:
    """The share of its top that is still occupied after a minute of scans at 10 Hz beneath it."""
    shape = hall().box((1.5, 2.3), (-0.6, 0.6), (0.3, 0.33))
    mapper = drive(shape, CAMERA, np.linspace(-0.3, 0.5, 6), seed)
    top = np.mgrid[1.55:2.25:0.05, -0.55:0.55:0.05].reshape(2, -1).T
    drive(shape, LASER, np.sin(np.arange(600) / 20), seed, mapper=mapper)
    return float(np.mean(mapper.grids().at("map", top) == 100))


def person(x, y) -> Shape:
    """Round legs, and a wider body."""
    shape, turns = Shape(), np.linspace(0, 2 * np.pi, 13)
    for dy, radius, (low, high) in (
        (-0.1, 0.07, (0, 0.85)),
        (0.1, 0.07, (0, 0.85)),
        (0, 0.2, (0.85, 1.7)),
    ):
        ring = np.c_[x + radius * np.cos(turns), y + dy + radius * np.sin(turns)]
        for a, b in pairwise(ring):
            shape.quad([(*a, low), (*b, low), (*b, high), (*a, high)])
    return shape


def passer_by(device, seed) -> float:
    """The share of someone's path across the hall that is not occupied a second later.

    They pause halfway. With an odd seed, the robot backs away meanwhile.
    """
    mapper, rng, (height, pitch) = (
        Mapper(Settings(voxel_size=0.05)),
        np.random.default_rng(seed),
        MOUNTS[device],
    )
    x, speed = rng.uniform(1.6, 3.3), 0.15 * (seed % 2)
    for time_s in np.arange(40) / 10:
        shape = hall()
        if 0.5 <= time_s < 3:
            shape.add(person(x, np.interp(time_s, (0.5, 1.5, 2, 3), (-1.3, 0, 0, 1.3))).triangles)
        body = poses.from_angles((speed * (4 - time_s) - 0.6, 0, height), pitch=pitch)
        mapper.add(device.look(shape.scene(), body, rng))
    path = np.mgrid[x - 0.25 : x + 0.25 : 0.05, -1.55:1.55:0.05].reshape(2, -1).T
    return float(np.mean(mapper.grids().at("map", path) != 100))


def seen_obstacles(device, seed, within_m=0.0) -> float:
    """The share of cells with a return from an obstacle in a furnished flat that are not free.

    Noise moves a return, so it counts only if the true surface is in its cell too.
    """
    flat, mapper, points = make_flat([77, seed]), Mapper(Settings(voxel_size=0.05)), []
    for frame in tour(flat, device, 30, 0.6, MOUNTS[device][1], seed):
        mapper.add(frame)
        if device is CAMERA:
            depth = frame.depth[::3, ::3, None] / 1000
            local = (frame.camera.rays()[::3, ::3] * depth)[
                (depth[..., 0] > 0) & (depth[..., 0] < 4.5)
            ]
            points.append(poses.transform(frame.pose, local))
        else:
            each = frame.sweep.poses[frame.sweep.index]
            placed = np.einsum("nij,nj->ni", each[:, :3, :3], frame.points) + each[:, :3, 3]
            points.append(placed[np.linalg.norm(frame.points, axis=1) > 0.5])
    points = np.concatenate(points)
    points = points[(points[:, 2] > 0.15) & (points[:, 2] < 1.1)]
    points = points[np.unique(points // 0.05 @ (1e8, 1e4, 1), return_index=True)[1]]
    centres = np.c_[(points[:, :2] // 0.05 + 0.5) * 0.05, points[:, 2]]
    track = cKDTree(np.array(mapper.volume.track)[:, :2])
    real = (flat.scene.distance_m(centres, 0.1) < 0.015) & (track.query(centres[:, :2])[0] > 0.3)
    cells = np.unique(centres[real, :2], axis=0)
    grids = mapper.grids()
    away_m = cKDTree(grids.centres_m(grids.map == 100)).query(cells)[0]
    return float(np.mean((grids.at("map", cells) != 0) | (away_m <= within_m)))


SCENARIOS = {
    "1 cm pole, camera": (partial(pole, CAMERA), 1),
    "1 cm pole, lidar": (partial(pole, LIDAR), 1),
    "1 cm pole, laser": (partial(pole, LASER), 1),
    "15 cm kerb, camera": (partial(kerb, CAMERA), 1),
    "15 cm kerb, lidar": (partial(kerb, LIDAR), 1),
    "15 cm pallets, camera": (partial(pallets, CAMERA), 1),
    "15 cm pallets, lidar": (partial(pallets, LIDAR), 0.99),
    "stair down, camera": (partial(stair_down, CAMERA), 1),
    "stair down, lidar": (partial(stair_down, LIDAR), 1),
    "10% slope up": (partial(slope, 0.1), 0.98),
    "10% slope down": (partial(slope, -0.1), 0.98),
    "table over a laser": (table, 1),
    "passer-by, camera": (partial(passer_by, CAMERA), 1),
    "passer-by, lidar": (partial(passer_by, LIDAR), 0.98),
    "passer-by, laser": (partial(passer_by, LASER), 1),
    "seen obstacles, camera": (partial(seen_obstacles, CAMERA), 0.98),
    "seen obstacles, lidar": (partial(seen_obstacles, LIDAR), 0.98),
    "seen obstacles or the next cell, camera": (partial(seen_obstacles, CAMERA, within_m=0.075), 1),
    "seen obstacles or the next cell, lidar": (
        partial(seen_obstacles, LIDAR, within_m=0.075),
        0.995,
    ),
}

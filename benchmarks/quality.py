"""How right the map is, on simulated truth and on real recordings."""

from pathlib import Path

import numpy as np

from amodal_recon.geometry import poses
from amodal_recon.simulation.outings import SCORING
from amodal_recon.simulation.rooms import make_flat
from amodal_recon.simulation.tours import tour
from scenarios import CAMERA, LIDAR, MOUNTS
from speed import fused, read


def surface_error_mm(flats: int = 5) -> dict:
    errors = {"camera": [], "lidar": []}
    for seed in range(flats):
        flat = make_flat([SCORING, seed])
        for name, device in zip(errors, (CAMERA, LIDAR), strict=True):
            frames = list(tour(flat, device, 30, *MOUNTS[device], seed))
            vertices = fused(frames, voxel_size=0.05).mesh().vertices_m
            errors[name].append(1000 * flat.scene.distance_m(vertices, 0.3).mean())
    return {name: float(np.mean(values)) for name, values in errors.items()}


def kitti_road(data: Path) -> float:
    """The share of free cells in the car's lane, 3 m wide, from 15 m behind it to 20 m ahead."""
    frames = read(data / "lidar_kitti00")
    lane = np.mgrid[-15:20:0.1, -1.5:1.5:0.1, 0:1].reshape(3, -1).T
    return float(
        np.mean(fused(frames).grids().at("map", poses.transform(frames[0].pose, lane)) == 0)
    )

"""How right the map is, on simulated truth and on real recordings."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

from amodal_recon.api import Settings, State, load_completer
from amodal_recon.geometry import poses
from amodal_recon.simulation.rooms import make_flat
from amodal_recon.simulation.tours import tour
from scenarios import CAMERA, LIDAR, MOUNTS
from speed import fused, read

SEQUENCES = ("rgbd_redkitchen", "rgbd_tum_cabinet", "rgbd_tum_fr1_rpy")
HELD_OUT = 1  # training flats' seeds start with 0


def surface_error_mm(flats: int = 5) -> dict:
    errors = {"camera": [], "lidar": []}
    for seed in range(flats):
        flat = make_flat([HELD_OUT, seed])
        for name, device in zip(errors, (CAMERA, LIDAR), strict=True):
            frames = list(tour(flat, device, 30, *MOUNTS[device], seed))
            vertices = fused(frames, voxel_size=0.05).mesh().vertices_m
            errors[name].append(1000 * flat.scene.distance_m(vertices, 0.3).mean())
    return {name: float(np.mean(values)) for name, values in errors.items()}


def simulated_completion(flats: int = 20) -> dict:
    """From three views of each flat, judged everywhere, at 10 cm, above the floor."""
    completer, totals, rng = load_completer(Settings()), np.zeros(6), np.random.default_rng(0)
    for seed in range(flats):
        flat = make_flat([HELD_OUT, seed])
        mapper = fused(list(tour(flat, CAMERA, 12, 1.0, 0.25, seed))[1::4])
        mapper.complete(completer)
        mesh, grids = mapper.mesh(), mapper.grids()
        points = mesh.vertices_m[(mesh.sources == State.PREDICTED) & (mesh.vertices_m[:, 2] > 0.15)]
        lethal = grids.centres_m(grids.completed_map != grids.map)
        columns = np.c_[lethal.repeat(11, axis=0), np.tile(np.linspace(0.15, 1.2, 11), len(lethal))]
        clear = flat.scene.distance_m(columns, 0.11).reshape(-1, 11).min(axis=1) > 0.1
        right = flat.scene.distance_m(points, 0.11) < 0.1
        # A solid fill has neighbours all round; a sheet has about 13 within two voxels.
        crowd = cKDTree(points).query_ball_point(rng.choice(points, 200), 0.1, return_length=True)
        totals += right.sum(), len(right), np.sum(~clear), len(clear), crowd.mean(), 1
    return {
        "predicted vertices on a true surface": totals[0] / totals[1],
        "predicted cells on a true obstacle": totals[2] / totals[3],
        "vertices within 10 cm of a predicted vertex": totals[4] / totals[5],
    }


def real_completion(shared: Path) -> dict:
    command = f"{sys.executable} -m amodal_recon.cli replay {{recording}} -o {{out}}"
    scores = {}
    for name in SEQUENCES:
        call = [sys.executable, shared / "scoring/completion.py", shared / "data" / name]
        printed = subprocess.run([*call, "--run", command], capture_output=True, check=True).stdout
        scores[name] = json.loads(printed.splitlines()[-1])["obstacles"]
    return {**scores, "mean f": float(np.mean([score["f"] for score in scores.values()]))}


def kitti_road(data: Path) -> float:
    """The share of free cells in the car's lane, 3 m wide, from 15 m behind it to 20 m ahead."""
    frames = read(data / "lidar_kitti00")
    lane = np.mgrid[-15:20:0.1, -1.5:1.5:0.1, 0:1].reshape(3, -1).T
    return float(
        np.mean(fused(frames).grids().at("map", poses.transform(frames[0].pose, lane)) == 0)
    )

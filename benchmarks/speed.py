"""Fusion, meshing and completion times, with the peers in the same run."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from amodal_recon.api import Mapper, Settings, load_completer, open_recording
from amodal_recon.completion.cores import window_centres
from amodal_recon.completion.prediction import predict
from amodal_recon.completion.window import read_window
from amodal_recon.geometry import poses
from amodal_recon.mapping.guesses import write_guess
from amodal_recon.mapping.meshing import Mesher

ROUNDS = 9


def race(*entrants: Callable[[], object], rounds: int = ROUNDS) -> list[float]:
    """Each one's median milliseconds. They take turns, after a round that warms them up."""
    times = np.empty((rounds + 1, len(entrants)))
    for lap, i in np.ndindex(times.shape):
        start = time.perf_counter()
        entrants[i]()
        times[lap, i] = time.perf_counter() - start
    return (1000 * np.median(times[1:], axis=0)).tolist()


def read(path: Path) -> list:
    with open_recording(path, Settings()) as recording:
        return list(recording.frames())


def fused(frames: list, **settings) -> Mapper:
    mapper = Mapper(Settings(**settings))
    for frame in frames:
        mapper.add(frame)
    return mapper


def versus(ours_ms: float, peer_ms: float, count: int = 1) -> dict:
    return {"ours ms": ours_ms / count, "peer ms": peer_ms / count, "times": peer_ms / ours_ms}


def depth(path: Path, voxel_m: float, threads: int) -> dict:
    """Both fuse colour, to 5 m, into an empty map. Open3D keeps no free space."""
    import open3d as o3d

    o3d.utility.set_max_threads(threads)
    frames, tensor, image = read(path), o3d.core.Tensor, o3d.t.geometry.Image
    matrix = tensor(frames[0].camera.matrix)
    views = [
        (image(tensor(f.depth)), image(tensor(f.colour.rgb)), tensor(poses.invert(f.pose)))
        for f in frames
    ]
    scale, maps = 1 / frames[0].metres_per_unit, {}

    def ours() -> None:
        maps["ours"] = fused(frames, voxel_size=voxel_m, threads=threads).volume

    def peer() -> None:
        kinds = (o3d.core.float32, o3d.core.uint16, o3d.core.uint16)
        grid = maps["peer"] = o3d.t.geometry.VoxelBlockGrid(
            ("tsdf", "weight", "color"), kinds, (1, 1, 3), voxel_m, 8, 2000
        )
        for depth_image, rgb, pose in views:  # a truncation of 4 voxels, half its default's work
            blocks = grid.compute_unique_block_coordinates(
                depth_image, matrix, pose, scale, 5.0, 4.0
            )
            grid.integrate(blocks, depth_image, rgb, matrix, matrix, pose, scale, 5.0, 4.0)

    return {
        "fusion": versus(*race(ours, peer), len(frames)),
        "mesh": versus(
            *race(lambda: Mesher(threads).mesh(maps["ours"]), maps["peer"].extract_triangle_mesh)
        ),
    }


def lidar(path: Path, threads: int) -> dict:
    """20 cm voxels, to 50 m. OctoMap has one thread whatever it is offered."""
    import octomap

    frames = read(path)
    clouds = [poses.transform(frame.pose, frame.points) for frame in frames]

    def peer() -> None:
        tree = octomap.OcTree(0.2)
        for frame, cloud in zip(frames, clouds, strict=True):
            tree.insertPointCloud(cloud, frame.pose[:3, 3].copy(), 50.0)

    def ours() -> None:
        fused(frames, voxel_size=0.2, max_range=50, threads=threads)

    return versus(*race(ours, peer, rounds=3), len(frames))


def completion(path: Path) -> dict:
    """From reading the window out of the map to writing its surfaces back."""
    mapper = fused(read(path))
    completer, volume = load_completer(mapper.settings), mapper.volume
    times = race(
        *(
            lambda centre=centre: write_guess(
                volume, *predict(read_window(volume, *centre), completer)
            )
            for centre in window_centres(volume, mapper.settings)
        )
    )
    return {"median ms": float(np.median(times)), "slowest window ms": max(times)}

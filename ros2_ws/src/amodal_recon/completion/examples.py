"""Training examples: simulated sensors, fused by the real mapper, beside the exact truth."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from amodal_recon.completion.window import TRUNCATION_M, Window, read_window
from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.mapping.fusion import fuse
from amodal_recon.mapping.volume import Volume
from amodal_recon.settings import Settings
from amodal_recon.simulation.outings import Places, camera_run, lidar_run
from amodal_recon.simulation.shapes import pick

RUNS_PER_PLACE = 8


@dataclass
class Example:
    window: Window
    distance_m: Array  # from each cell's centre to the true surface, truncated


def examples(places: Places, seed: Sequence[int]) -> Iterator[Example]:
    """A few examples from one random place."""
    rng = np.random.default_rng([*seed, 1])
    outdoors = rng.random() < 0.1
    flat = places.pick(seed, outdoors)
    for _ in range(RUNS_PER_PLACE):
        kind, voxel_m = rng.random(), 0.05
        if kind < (0.7 if outdoors else 0.09):
            voxel_m, frames = (
                pick(rng, 0.1, 0.1 if outdoors else 0.05, 0.05),
                lidar_run(flat, rng),
            )
        else:
            count = 1 if kind < 0.62 else int(rng.integers(2, 9 if kind < 0.8 else 20))
            frames = [*camera_run(flat, rng, count, with_laser=rng.random() < 0.1)]
        # The map's axes are not the walls'.
        map_from_flat = poses.from_angles(rng.uniform(0, 0.1, 3), rng.uniform(0, 2 * np.pi))
        volume, settings = (
            Volume(voxel_m),
            Settings(threads=1, max_range=20 if voxel_m > 0.05 else None),
        )
        for frame in frames:
            frame.pose = map_from_flat @ frame.pose
            fuse(volume, frame, settings)
        seen = poses.transform(poses.invert(map_from_flat), volume.surfels().points_m)
        seen = seen[np.all((seen[:, :2] > -1) & (seen[:, :2] < flat.size_m + 1), axis=1)]
        if len(seen) < rng.uniform(40, 2500):  # a glimpse of one wall teaches little
            continue
        for _ in range(1 if len(seen) < 8000 else 2):
            x, y, _ = seen[rng.integers(len(seen))] + rng.normal(0, 0.6, 3)
            ground_m = np.array([x, y, flat.floor_z(x) + rng.normal(0, 0.02)])
            window = read_window(volume, *poses.transform(map_from_flat, ground_m))
            centres_m = window.lattice.moved(poses.invert(map_from_flat)).centres_m()
            truth = flat.scene.distance_m(centres_m.reshape(-1, 3), TRUNCATION_M)
            yield Example(window, truth.reshape(window.free.shape).astype(np.float32))

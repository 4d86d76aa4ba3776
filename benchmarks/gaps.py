"""How right the surface is that SDRO adds to a map, against simulated truth."""

import time

import numpy as np
from scipy.spatial import cKDTree

import costmaps
from amodal_recon.api import Mapper, Settings, State
from amodal_recon.geometry import poses
from amodal_recon.mapping.band import OCCUPIED
from amodal_recon.mapping.grids import GridKeeper
from amodal_recon.simulation.devices import Lidar
from amodal_recon.simulation.outings import SCORING
from amodal_recon.simulation.streets import make_street
from driving import Home
from lethal import BAND_M, NEAR_M, is_passable

SPARSE, DENSE = Lidar(16, 1800), Lidar(151, 900, noise_m=0, dropouts=0, pose_error_m=0)


def fitted(flat, pose, rng, scans, **settings):
    """A map from a few stops; and its counts of right and all fitted surfels, and of what a lidar
    with no gaps would see that is covered before the fit, after it, and at all."""
    mapper, seen_m = Mapper(Settings(**settings)), []
    for _ in range(scans):
        body = poses.from_angles(flat.open_spot(rng, rng.uniform(0.4, 1), 0.5), rng.uniform(0, 6))
        frame, dense = SPARSE.look(flat.scene, body, rng), DENSE.look(flat.scene, body, rng).points
        frame.pose = pose @ frame.pose
        mapper.add(frame)
        seen_m.append(poses.transform(body, dense[np.linalg.norm(dense, axis=1) < 15]))
    started_s = time.perf_counter()
    mapper.fit()
    seconds, surfels, seen_m = (
        time.perf_counter() - started_s,
        mapper.volume.surfels(),
        np.vstack(seen_m),
    )
    seen_m = seen_m[np.unique(seen_m // 0.1, axis=0, return_index=True)[1]]
    points_m = poses.transform(poses.invert(pose), surfels.points_m)
    is_fitted = surfels.sources == State.FITTED
    right = flat.scene.distance_m(points_m[is_fitted], 0.2) < 0.05
    covered = [np.sum(cKDTree(p).query(seen_m)[0] < 0.1) for p in (points_m[~is_fitted], points_m)]
    return mapper, [right.sum(), len(right), *covered, len(seen_m), seconds]


def _summary(totals, maps):
    right, surfels, before, after, visible, seconds, wrong, cells = totals[:8]
    return {
        "fitted surfels within 5 cm": right / surfels,
        "visible surface covered": {"observed": before / visible, "with fitted": after / visible},
        "cells made lethal": cells,
        "of them, away from any obstacle": wrong,
        "s a map": seconds / maps,
    }


def homes(count=20, stream=SCORING):
    totals = np.zeros(10)
    for number in range(count):
        home, rng = Home([stream, 5, number]), np.random.default_rng(number)
        mapper, counts = fitted(home.flat, home.pose, rng, 1 + 2 * (number % 2), voxel_size=0.05)
        keeper = GridKeeper(mapper.volume, mapper.settings)
        keeper.reframe(home.box)
        keeper.update()
        grids = keeper.grids()
        seen, lethal = grids.map == OCCUPIED, grids.completed_map == OCCUPIED
        doors = [d for d in home.flat.doors_m if is_passable(home, d, home.lethal | seen)]
        closed = sum(not is_passable(home, door, lethal) for door in doors)
        wrong = np.minimum(home.clearance_m, costmaps.clearance_m(seen))[lethal & ~seen] > NEAR_M
        totals += *counts, wrong.sum(), len(wrong), closed, len(doors)
    return {**_summary(totals, count), "doorways closed": totals[8], "doorways": totals[9]}


def streets(count=6, stream=SCORING):
    totals = np.zeros(8)
    for number in range(count):
        street, rng = make_street([stream, 6, number]), np.random.default_rng(number)
        scans = 1 + 2 * (number % 2)
        mapper, counts = fitted(street, np.eye(4), rng, scans, voxel_size=0.1, max_range=20)
        grids = mapper.grids()
        cells_m = grids.centres_m(grids.completed_map != grids.map)
        floor_m = np.array([street.floor_z(x) for x in cells_m[:, 0]])
        heights_m = BAND_M[BAND_M > 0.34]
        gaps_m = [street.scene.distance_m(np.c_[cells_m, floor_m + z], 0.3) for z in heights_m]
        totals += *counts, np.sum(np.min(gaps_m, axis=0) > 0.2), len(cells_m)
    return _summary(totals, count)


def measure():
    return {"homes": homes(), "streets": streets()}

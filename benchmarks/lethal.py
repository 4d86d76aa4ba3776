"""How right the predicted obstacles in `completed_map` are."""

from pathlib import Path

import numpy as np
from scipy.spatial import cKDTree

import costmaps
from amodal_recon.api import Mapper, Settings, load_completer
from amodal_recon.geometry import poses
from amodal_recon.mapping.band import FREE, OCCUPIED, UNKNOWN
from amodal_recon.mapping.grids import GridKeeper
from amodal_recon.simulation.devices import Lidar
from amodal_recon.simulation.outings import SCORING, camera_run
from amodal_recon.simulation.streets import make_street
from completers import SEQUENCES
from driving import Home
from speed import fused, read

NEAR_M = 0.1 + 1e-6
BAND_M = np.arange(0.1, 1.2, 0.05)


def _near(cells_m, others_m):
    return cKDTree(others_m).query(cells_m, distance_upper_bound=NEAR_M)[0] < NEAR_M


def _predicted_m(mapper, completer):
    mapper.complete(completer)
    grids = mapper.grids()
    return grids.centres_m(grids.completed_map != grids.map), grids


def _in_view(cells_m, frame):
    """Whether some height of each cell's band is in the frustum, up to 4 m."""
    points = np.c_[cells_m.repeat(len(BAND_M), axis=0), np.tile(BAND_M, len(cells_m))]
    local = poses.transform(poses.invert(frame.pose), points)
    inside = (frame.camera.aside_m(local) < 0) & (local[:, 2] > 0.3) & (local[:, 2] < 4)
    return inside.reshape(len(cells_m), -1).any(axis=1)


def real_views(data: Path, completer) -> dict:
    """Eight single views of each sequence, against the `map` of the whole of it."""
    counts = {}
    for name in SEQUENCES:
        frames, counts[name] = read(data / name), np.zeros(4)
        whole = fused(frames).grids()
        obstacles_m = whole.centres_m(whole.map == OCCUPIED)
        for frame in (frames[int((i + 0.5) * len(frames) / 8)] for i in range(8)):
            predicted_m, grids = _predicted_m(fused([frame]), completer)
            right = _near(predicted_m[whole.at("map", predicted_m) != UNKNOWN], obstacles_m)
            hidden = _in_view(obstacles_m, frame) & ~_near(
                obstacles_m, grids.centres_m(grids.map == OCCUPIED)
            )
            covered = _near(obstacles_m[hidden], predicted_m)
            counts[name] += right.sum(), len(right), covered.sum(), len(covered)
    counts["all"] = sum(counts.values())
    return {name: {"right": a / b, "covered": c / d} for name, (a, b, c, d) in counts.items()}


def is_passable(home, sides_m, lethal):
    """Whether the robot gets through a doorway, from 0.5 m before it to 0.5 m behind."""
    middle, (dx, dy) = (
        sides_m.mean(axis=0),
        np.diff(sides_m, axis=0)[0] / np.hypot(*np.diff(sides_m, axis=0)[0]),
    )
    ends = middle + np.array([[0.5], [-0.5]]) * (dy, -dx)
    before, behind = home.to_cells(poses.transform(home.pose, np.c_[ends, (0, 0)]))
    low = np.maximum((before + behind) // 2 - 24, 0)
    price = costmaps.prices(costmaps.costs(lethal[low[0] : low[0] + 48, low[1] : low[1] + 48], 0))
    ways = [costmaps.plan(price, a - low, b - low) for a, b in ((before, behind), (behind, before))]
    return any(way is not None and np.abs(way[-1] - way[0]).max() > 12 for way in ways)


def simulated(completer, homes: int = 60) -> dict:
    """After 1, 3 and 10 views of each home. Only cells within 1.5 m of a seen one are counted."""
    totals = np.zeros(6)
    for number in range(homes):
        home, rng = Home([SCORING, 3, number]), np.random.default_rng(number)
        inside = poses.transform(
            poses.invert(home.pose), np.c_[home.centres_m(), np.zeros(home.lethal.size)]
        )
        inside = np.all((inside[:, :2] > 0) & (inside[:, :2] < home.flat.size_m), axis=1)
        open_floor = inside.reshape(home.lethal.shape) & home.reachable()
        for count in (1, 3, 10):
            mapper = Mapper()
            for frame in camera_run(home.flat, rng, count):
                frame.pose = home.pose @ frame.pose
                mapper.add(frame)
            mapper.complete(completer)
            keeper = GridKeeper(mapper.volume, mapper.settings)
            keeper.reframe(home.box)
            keeper.update()
            grids = keeper.grids()
            seen, lethal = grids.map == OCCUPIED, grids.completed_map == OCCUPIED
            judged = (
                open_floor
                & (grids.map == UNKNOWN)
                & (costmaps.clearance_m(grids.map != UNKNOWN) < 1.5)
            )
            doors = [d for d in home.flat.doors_m if is_passable(home, d, home.lethal | seen)]
            closed = sum(not is_passable(home, door, lethal) for door in doors)
            right = home.clearance_m[lethal & ~seen] <= NEAR_M
            totals += (
                np.sum(judged & lethal),
                judged.sum(),
                closed,
                len(doors),
                right.sum(),
                len(right),
            )
    return {
        "free unknown cells that are lethal": totals[0] / totals[1],
        "doorways closed": totals[2],
        "doorways": totals[3],
        "predicted cells within 10 cm of an obstacle": totals[4] / totals[5],
    }


def open_ground(data: Path, completer) -> dict:
    """From one lidar scan: predicted cells, and those over 20 cm from any obstacle. Of real
    scans, only cells that all the scans together saw empty at most heights can be judged."""
    results, totals = {}, np.zeros(3)
    for name in ("lidar_kitti00", "lidar_hall"):
        frames = read(data / name)
        whole, (predicted_m, grids) = (
            fused(frames).grids(),
            _predicted_m(fused(frames[:1]), completer),
        )
        gaps_m = cKDTree(whole.centres_m(whole.map == OCCUPIED)).query(predicted_m)[0]
        mostly_seen = whole.at("risk", predicted_m) < Settings().unknown_risk / 2
        wrong = (whole.at("map", predicted_m) == FREE) & mostly_seen & (gaps_m > 0.2 + 1e-6)
        results[name] = {
            "free": np.sum(grids.map == FREE),
            "predicted": len(wrong),
            "wrong": wrong.sum(),
        }
    for number in range(4):
        street, rng = make_street([SCORING, 4, number]), np.random.default_rng(number)
        scan = Lidar(32, 900, (-25, 15)).look(
            street.scene, poses.from_angles(street.open_spot(rng, 1, 1)), rng
        )
        predicted_m, grids = _predicted_m(fused([scan], voxel_size=0.1, max_range=15), completer)
        floor_m = [street.floor_z(x) for x in predicted_m[:, 0]]
        gaps_m = [
            street.scene.distance_m(np.c_[predicted_m, floor_m + z], 0.3)
            for z in BAND_M[BAND_M > 0.34]
        ]
        totals += np.sum(grids.map == FREE), len(predicted_m), np.sum(np.min(gaps_m, axis=0) > 0.2)
    return {
        **results,
        "simulated streets": dict(zip(("free", "predicted", "wrong"), totals, strict=True)),
    }


def measure(data: Path) -> dict:
    completer = load_completer(Settings())
    return {
        "real views": real_views(data, completer),
        "simulated homes": simulated(completer),
        "open ground": open_ground(data, completer),
    }

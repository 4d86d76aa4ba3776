"""A robot's drive through a flat, clear of its furniture."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.ndimage import gaussian_filter1d, label
from scipy.sparse.csgraph import dijkstra

from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.sensors.frames import Frame
from amodal_recon.simulation.devices import DepthCamera, Lidar
from amodal_recon.simulation.flats import Flat

CELL_M = 0.1
WANTED_CLEARANCE_M = 0.7
TURN_RAD_S = 0.8


def route(flat: Flat, count: int) -> Array:
    """(count, 2) evenly spaced places, from one end of the flat to the other."""
    shape = tuple((flat.size_m / CELL_M).astype(int))
    places = (np.indices(shape).reshape(2, -1).T + 0.5) * CELL_M
    floor = np.array([flat.floor_z(x) for x in places[:, 0]])
    clearance = flat.scene.distance_m(np.c_[places, floor + 1], WANTED_CLEARANCE_M)
    for low, high in flat.pieces_m[:, :, :2]:
        clearance = np.minimum(clearance, np.hypot(*(places - np.clip(places, low, high)).T))
    cost = (clearance + 0.01) ** -3.0
    index = np.arange(len(places)).reshape(shape)
    first = np.r_[index[1:].ravel(), index[:, 1:].ravel()]
    second = np.r_[index[:-1].ravel(), index[:, :-1].ravel()]
    steps = sparse.csr_matrix((cost[first] + cost[second], (first, second)), (len(places),) * 2)
    areas = label(clearance.reshape(shape) > 0.2)[0].ravel()
    largest = areas == np.bincount(areas, areas > 0).argmax()
    preference = np.where(largest, 8 * np.minimum(clearance, 0.45), -np.inf)
    start, cell = (np.argmax(preference + sign * places[:, 0] / 2) for sign in (-1, 1))
    previous, cells = dijkstra(steps, False, start, return_predecessors=True)[1], [cell]
    while cells[-1] != start:
        cells.append(previous[cells[-1]])
    path = gaussian_filter1d(places[cells[::-1]], 2.5, axis=0, mode="nearest")
    along = np.r_[0, np.cumsum(np.hypot(*np.diff(path, axis=0).T))]
    even = np.linspace(0, along[-1], count)
    return np.column_stack([np.interp(even, along, path[:, axis]) for axis in (0, 1)])


def tour(
    flat: Flat,
    device: DepthCamera | Lidar,
    count: int,
    height_m: float,
    pitch: float = 0.0,
    seed: int = 0,
) -> Iterator[Frame]:
    """Frames at 10 Hz from a robot that looks left and right as it drives."""
    rng, places = np.random.default_rng(seed), route(flat, count + 1)
    headings = gaussian_filter1d(np.gradient(places, axis=0), count / 20, axis=0)
    yaws = np.arctan2(*headings.T[::-1]) + np.sin(np.linspace(0, 7 * np.pi, count + 1))
    mount = poses.from_angles((0, 0, height_m), pitch=pitch)
    bases = [
        poses.from_angles((x, y, flat.floor_z(x)), yaw)
        for (x, y), yaw in zip(places, yaws, strict=True)
    ]
    for i in range(count):
        if isinstance(device, Lidar):
            frame: Frame = device.look(
                flat.scene, bases[i] @ mount, rng, i / 10, bases[i + 1] @ mount
            )
        else:
            frame = device.look(flat.scene, bases[i] @ mount, rng, i / 10)
        frame.base, frame.base_on_ground = bases[i], True
        yield frame


class Patrol:
    """A robot's base over time, as it drives to and fro and turns right round at each end."""

    def __init__(self, flat: Flat, speed_m_s: float) -> None:
        there = route(flat, 200)
        places = np.r_[there, there[::-1]]
        ahead = np.gradient(gaussian_filter1d(there, 4, axis=0, mode="nearest"), axis=0)
        yaws = np.unwrap(np.arctan2(*ahead.T[::-1]))
        yaws = np.r_[yaws, yaws[::-1] + 3 * np.pi, yaws[0] + 6 * np.pi]
        self._flat, self._stations = flat, np.c_[np.r_[places, places[:1]], yaws]
        steps = np.abs(np.diff(self._stations, axis=0))
        steps_s = np.maximum(np.hypot(*steps.T[:2]) / speed_m_s, steps[:, 2] / TURN_RAD_S)
        self._times_s = np.r_[0, np.cumsum(steps_s)]

    def at(self, time_s: float) -> Array:
        time_s %= self._times_s[-1]
        x, y, yaw = (float(np.interp(time_s, self._times_s, each)) for each in self._stations.T)
        return poses.from_angles((x, y, self._flat.floor_z(x)), yaw)

"""Poses for a 3D lidar that has none."""

from importlib.util import find_spec
from typing import Any

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.geometry.cells import number_cells
from amodal_recon.jit import Array
from amodal_recon.sensors.clouds import Cloud
from amodal_recon.sensors.icp import Icp
from amodal_recon.sensors.transforms import PoseSeries

LEAST_POINTS, RANGE_M = 100, 100.0


def _without_rings(points_m: Array, voxel_m: float) -> Array:
    """A mask that thins out level ground, whose rings move with the sensor and hold ICP back."""
    columns = number_cells(points_m // voxel_m * (1, 1, 0))[1]
    counts = np.bincount(columns)
    heights_m = points_m[:, 2] - (np.bincount(columns, points_m[:, 2]) / counts)[columns]
    kept = (np.bincount(columns, heights_m**2) / counts > (voxel_m / 6) ** 2)[columns]
    if kept.sum() < LEAST_POINTS:
        return np.ones_like(kept)
    flat = np.flatnonzero(~kept)
    kept[flat[number_cells(points_m[flat] // (6 * voxel_m))[2]]] = True
    return kept


def _kiss_icp(voxel_m: float, range_m: float, threads: int) -> Any:
    from kiss_icp.config import KISSConfig
    from kiss_icp.kiss_icp import KissICP

    config = KISSConfig()
    config.mapping.voxel_size, config.data.max_range = voxel_m, range_m
    config.adaptive_threshold.initial_threshold = 2 * voxel_m
    config.registration.max_num_threads = threads
    return KissICP(config)


class LidarOdometry:
    """Fills `series` with the sensor's poses in the frame of its first scan."""

    def __init__(self, threads: int) -> None:
        self._threads, self._voxel_m, self._has_kiss = threads, 0.0, bool(find_spec("kiss_icp"))
        self.name = f"lidar odometry ({'kiss-icp' if self._has_kiss else 'built in'})"
        self.series = PoseSeries("lidar odometry", tolerance_s=0.02)

    def add(self, stamp_s: float, cloud: Cloud) -> None:
        ranges = np.linalg.norm(cloud.points, axis=1)
        usable = np.flatnonzero((ranges > 0.5) & (ranges < RANGE_M))
        if len(usable) < LEAST_POINTS:
            raise InputError("the scan has too few points for lidar odometry.")
        if not self._voxel_m:  # a metre suits streets, but not rooms
            self._voxel_m = float(np.clip(np.quantile(ranges[usable], 0.9) / 30, 0.3, 1))
            make = _kiss_icp if self._has_kiss else Icp
            self._icp = make(self._voxel_m, RANGE_M, self._threads)
        usable = usable[_without_rings(cloud.points[usable], self._voxel_m)]
        times_s = np.zeros(1) if cloud.times_s is None else cloud.times_s
        if not self.series.rows:
            self.series.add(stamp_s + min(times_s.min(), 0), poses.to_rows(np.eye(4)).tolist())
        timed = np.empty(0) if cloud.times_s is None else times_s[usable]
        self._icp.register_frame(cloud.points[usable].astype(float), timed)
        # A scan's motion is undone towards its end, so that is the time of its pose.
        self.series.add(stamp_s + times_s.max(), poses.to_rows(self._icp.last_pose).tolist())
        self.series.forget_old()

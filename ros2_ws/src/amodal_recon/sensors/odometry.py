"""Poses for a 3D lidar that has none, from kiss-icp."""

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.geometry.cells import number_cells
from amodal_recon.jit import Array
from amodal_recon.sensors.clouds import Cloud
from amodal_recon.sensors.transforms import PoseSeries

LEAST_POINTS = 100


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


class LidarOdometry:
    """Fills `series` with the sensor's poses in the frame of its first scan."""

    def __init__(self, threads: int) -> None:
        from kiss_icp.config import KISSConfig

        self._config, self._icp = KISSConfig(), None
        self._config.registration.max_num_threads = threads
        self.series = PoseSeries("lidar odometry", tolerance_s=0.02)

    def add(self, stamp_s: float, cloud: Cloud) -> None:
        from kiss_icp.kiss_icp import KissICP

        ranges = np.linalg.norm(cloud.points, axis=1)
        usable = (ranges > 0.5) & (ranges < self._config.data.max_range)
        if usable.sum() < LEAST_POINTS:
            raise InputError("the scan has too few points for lidar odometry.")
        if self._icp is None:  # its default of a metre suits streets, but not rooms
            extent_m = np.quantile(ranges[usable], 0.9)
            self._config.mapping.voxel_size = float(np.clip(extent_m / 30, 0.3, 1))
            self._config.adaptive_threshold.initial_threshold = 2 * self._config.mapping.voxel_size
            self._icp = KissICP(self._config)
        assert self._icp is not None
        usable = np.flatnonzero(usable)
        usable = usable[_without_rings(cloud.points[usable], self._config.mapping.voxel_size)]
        times_s = np.zeros(1) if cloud.times_s is None else cloud.times_s
        if not self.series.rows:
            self.series.add(stamp_s + min(times_s.min(), 0), poses.to_rows(np.eye(4)).tolist())
        timed = np.empty(0) if cloud.times_s is None else times_s[usable]
        self._icp.register_frame(cloud.points[usable].astype(float), timed)
        # kiss-icp undoes a scan's motion towards its end, so that is the time of its pose.
        self.series.add(stamp_s + times_s.max(), poses.to_rows(self._icp.last_pose).tolist())
        self.series.forget_old()

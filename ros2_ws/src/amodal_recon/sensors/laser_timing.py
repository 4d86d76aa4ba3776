"""Learns when a 2D laser's beams were really taken, where its driver's word is wrong.

Common drivers stamp a scan late, or list a clockwise sweep anticlockwise, and every turn of the
robot then smears the walls. Scans taken in a turn are compared with one taken just before it.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.spatial import cKDTree

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.sensors.clouds import Cloud

STEP_S = 0.005
SHIFTS_S = np.arange(0, -0.31, -0.025)  # the first, not reversed, is the driver's word
STRAIGHT_RAD, TURNING_RAD = 0.01, 0.06  # over the time that the candidates span
REFERENCE_AGE_S = 3.0
MATCH_M = 0.15
LEAST_SCANS, ENOUGH_SCANS = 2, 60
CLEARLY_BETTER = 0.8  # of the driver's error


class LaserTiming:
    def __init__(self) -> None:
        self.shift_s, self.reversed = 0.0, False
        self._errors = np.zeros((2, len(SHIFTS_S)))
        self._scans = 0
        self._reference: tuple[float, Array] | None = None

    def correct(self, cloud: Cloud, stamp_s: float, poses_at: Callable[[Array], Array]) -> Cloud:
        """The cloud with the best times known, having learnt from it."""
        times_s = np.zeros(len(cloud.points)) if cloud.times_s is None else cloud.times_s
        if self._scans < ENOUGH_SCANS:
            self._learn(cloud.points, times_s, stamp_s, poses_at)
        if not (self.shift_s or self.reversed):
            return cloud
        return replace(cloud, times_s=(times_s[::-1] if self.reversed else times_s) + self.shift_s)

    def _learn(
        self, points: Array, times_s: Array, stamp_s: float, poses_at: Callable[[Array], Array]
    ) -> None:
        first_s = times_s.min() + SHIFTS_S[-1]
        try:
            path = poses_at(stamp_s + np.arange(first_s, times_s.max(), STEP_S))
        except InputError:
            return
        turn = max(
            poses.turn_rad(poses.invert(path[0]) @ pose) for pose in path[[len(path) // 2, -1]]
        )
        near = np.flatnonzero(np.linalg.norm(points, axis=1) < 8)
        if len(near) < 50:
            return
        if turn < STRAIGHT_RAD:
            self._reference = stamp_s, poses.transform(path[len(path) // 2], points[near])
        if turn < TURNING_RAD or not self._reference:
            return
        if not 0 < stamp_s - self._reference[0] < REFERENCE_AGE_S:
            return
        near = near[:: len(near) // 150 + 1]
        tried_s = np.array([times_s[near], times_s[::-1][near]])[:, None] + SHIFTS_S[:, None]
        each = path[np.minimum(np.rint((tried_s - first_s) / STEP_S).astype(int), len(path) - 1)]
        placed = np.einsum("...nij,nj->...ni", each[..., :2, :3], points[near]) + each[..., :2, 3]
        gaps_m = cKDTree(self._reference[1][:, :2]).query(placed, distance_upper_bound=MATCH_M)[0]
        self._errors += np.minimum(gaps_m, MATCH_M).mean(axis=2)
        self._scans += 1
        best = np.unravel_index(self._errors.argmin(), self._errors.shape)
        if self._scans < LEAST_SCANS or self._errors[best] > CLEARLY_BETTER * self._errors[0, 0]:
            best = np.unravel_index(0, self._errors.shape)
        self.reversed, self.shift_s = bool(best[0]), float(SHIFTS_S[best[1]])

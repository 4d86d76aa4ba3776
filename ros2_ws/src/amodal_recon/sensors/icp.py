"""Scan-to-map ICP for Pythons on which kiss-icp cannot be installed. It is called as that is."""

import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from amodal_recon.geometry import poses
from amodal_recon.geometry.cells import number_cells
from amodal_recon.jit import Array

NEIGHBOURS = 8
REACHES = (3, 3, 2, 2, 1, 1, 0.5, 0.5, 0.3, 0.3)  # voxels within which a match counts, by round
SETTLED = 1e-3  # voxels


def _thinned(points_m: Array, cell_m: float) -> Array:
    return points_m[number_cells(points_m // cell_m)[2]]


class Icp:
    def __init__(self, voxel_m: float, range_m: float, threads: int) -> None:
        self._voxel_m, self._range_m, self._threads = voxel_m, range_m, threads
        self._map_m, self._motion = np.empty((0, 3)), np.eye(4)
        self.last_pose = np.eye(4)

    def register_frame(self, points_m: Array, times_s: Array) -> None:
        """The pose is of the end of the sweep. `times_s` may be empty."""
        if len(times_s):  # as if it moved on as before
            shares = (times_s[:, None] - times_s.max()) / max(np.ptp(times_s), 1e-9)
            turn = Rotation.from_matrix(self._motion[:3, :3]).as_rotvec()
            points_m = points_m + shares * (np.cross(turn, points_m) + self._motion[:3, 3])
        pose = self.last_pose @ self._motion
        if len(self._map_m) >= NEIGHBOURS:
            pose = self._aligned(_thinned(points_m, self._voxel_m), pose)
        self._motion, self.last_pose = poses.invert(self.last_pose) @ pose, pose
        near = np.linalg.norm(self._map_m - pose[:3, 3], axis=1) < self._range_m
        both_m = np.r_[self._map_m[near], poses.transform(pose, points_m)]
        self._map_m = _thinned(both_m, self._voxel_m / 3)

    def _aligned(self, points_m: Array, pose: Array) -> Array:
        """Each point is drawn to its neighbours' mean, but may slide where they are spread."""
        tree, voxel_m = cKDTree(self._map_m, balanced_tree=False), self._voxel_m
        for reach in REACHES:
            arms_m = points_m @ pose[:3, :3].T
            apart_m, found = tree.query(arms_m + pose[:3, 3], NEIGHBOURS, workers=self._threads)
            around_m = self._map_m[found] - pose[:3, 3]
            spread_m = around_m - around_m.mean(axis=1, keepdims=True)
            variance = spread_m.swapaxes(1, 2) @ spread_m / NEIGHBOURS
            firmness = np.linalg.inv(np.eye(3) + variance / (voxel_m / 30) ** 2)
            errors_m = (around_m[:, 0] - arms_m)[..., None]
            squared = (errors_m * (firmness @ errors_m)).sum(axis=(1, 2))
            is_near = apart_m[:, 0] < 3 * voxel_m
            weights = is_near / (1 + 9 * squared / (reach * voxel_m) ** 2) ** 2
            turning = np.cross(arms_m[:, None], np.eye(3))
            slopes = np.dstack([np.broadcast_to(np.eye(3), turning.shape), turning])
            weighted = (weights[:, None, None] * firmness @ slopes).reshape(-1, 6).T
            matrix = weighted @ slopes.reshape(-1, 6) + 1e-6 * np.eye(6)
            step = np.linalg.solve(matrix, weighted @ errors_m.ravel())
            turned = Rotation.from_rotvec(step[3:]) * Rotation.from_matrix(pose[:3, :3])
            pose = poses.compose(turned.as_matrix(), pose[:3, 3] + step[:3])
            if reach < 1 and np.abs(step).max() < SETTLED * voxel_m:
                break
        return pose

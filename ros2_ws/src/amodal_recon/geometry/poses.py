"""Rigid poses as (..., 4, 4) matrices. `a_from_b` takes points in frame b to frame a."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from amodal_recon.jit import Array

# REP 103: a body has x forward and z up; an optical frame has z forward and y down.
BODY_FROM_OPTICAL = np.array([[0.0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])


def compose(rotation: ArrayLike, translation: ArrayLike) -> Array:
    rotation = np.asarray(rotation)
    pose = np.zeros((*rotation.shape[:-2], 4, 4))
    pose[..., :3, :3], pose[..., :3, 3], pose[..., 3, 3] = rotation, translation, 1
    return pose


def from_rows(rows: ArrayLike) -> Array:
    """Poses from (..., 7) rows of tx ty tz qx qy qz qw."""
    rows = np.array(rows, float)
    return compose(Rotation.from_quat(rows[..., 3:]).as_matrix(), rows[..., :3])


def to_rows(poses: Array) -> Array:
    quaternions = Rotation.from_matrix(poses[..., :3, :3]).as_quat()
    return np.concatenate([poses[..., :3, 3], quaternions], axis=-1)


def from_angles(position: ArrayLike, yaw: float = 0, pitch: float = 0, roll: float = 0) -> Array:
    """A body pose from angles in radians; a positive pitch looks down."""
    return compose(Rotation.from_euler("ZYX", [yaw, pitch, roll]).as_matrix(), position)


def invert(pose: Array) -> Array:
    return np.linalg.inv(pose)


def transform(pose: Array, points: Array) -> Array:
    return points @ pose[:3, :3].T + pose[:3, 3]


def turn_rad(pose: Array) -> float:
    return float(np.arccos(np.clip((np.trace(pose[:3, :3]) - 1) / 2, -1, 1)))


def blend(first: Array, second: Array, share: Array) -> Array:
    """Poses `share` (N,) of the way between (N, 7) rows, turning at a steady rate."""
    share = share[:, None]
    cosine = np.sum(first[:, 3:] * second[:, 3:], axis=1, keepdims=True)
    angle = np.arccos(np.minimum(np.abs(cosine), 1 - 1e-12))
    early, late = np.sin((1 - share) * angle), np.copysign(1, cosine) * np.sin(share * angle)
    quaternions = (early * first[:, 3:] + late * second[:, 3:]) / np.sin(angle)
    return from_rows(np.c_[first[:, :3] + share * (second[:, :3] - first[:, :3]), quaternions])

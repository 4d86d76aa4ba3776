"""Three-vectors as tuples, which kernels keep in registers."""

import math
from typing import Any

import numpy as np

from amodal_recon.jit import Array, Vector, i64, inline


@inline
def row(array: Array, index: Any, first: Any) -> Vector:
    """Three consecutive columns of one row."""
    return (
        array[index, first] + 0.0,
        array[index, first + 1] + 0.0,
        array[index, first + 2] + 0.0,
    )


@inline
def put(array: Array, index: Any, first: Any, value: Vector) -> None:
    array[index, first], array[index, first + 1], array[index, first + 2] = value


@inline
def add(a: Vector, b: Vector) -> Vector:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2]


@inline
def sub(a: Vector, b: Vector) -> Vector:
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@inline
def scale(a: Vector, factor: float) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@inline
def along(start: Vector, direction: Vector, distance: float) -> Vector:
    return add(start, scale(direction, distance))


@inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def unit(a: Vector) -> Vector:
    return scale(a, 1.0 / math.sqrt(dot(a, a) + 1e-30))


@inline
def floor(a: Vector) -> Vector:
    # math.floor would be a call into libm; this is one instruction.
    return i64(np.floor(a[0])), i64(np.floor(a[1])), i64(np.floor(a[2]))


@inline
def rotate(pose: Array, a: Vector) -> Vector:
    return dot(row(pose, 0, 0), a), dot(row(pose, 1, 0), a), dot(row(pose, 2, 0), a)


@inline
def position(pose: Array) -> Vector:
    return pose[0, 3] + 0.0, pose[1, 3] + 0.0, pose[2, 3] + 0.0


@inline
def move(pose: Array, a: Vector) -> Vector:
    return add(rotate(pose, a), position(pose))

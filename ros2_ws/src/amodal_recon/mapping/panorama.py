"""A cloud of any scan pattern as an image of directions, in which returns have neighbours."""

import math
from typing import NamedTuple

import numpy as np

from amodal_recon.geometry.vectors import add, cross, dot, position, put, row, sub
from amodal_recon.jit import Array, Vector, i64, inline, kernel, u64
from amodal_recon.mapping import hits as h

COLUMNS = 1024  # rows span the same angle at the horizon
BIN_RAD = 2 * math.pi / COLUMNS
ROWS = round(2 / BIN_RAD)
MAX_GAP_BINS = 12  # 4 degrees: twice the gap between the rings of a 16-beam lidar
INVALID = -1  # in place of a bin; a point beyond range has -2 - bin


class Panorama(NamedTuple):
    """Positions are in voxels from the anchor."""

    points: Array  # (N, 3); those beyond range are cut short
    bins: Array  # (N,)
    poses: Array  # (K, 4, 4) of the sensor
    pose_index: Array  # (N,)
    image: Array  # by bin: a point's index plus one, negated if beyond range; 0 for none
    column_poses: Array  # (COLUMNS,) where the sensor was when it faced each way


@inline
def direction_bin(ray: Vector, length: float) -> int:
    """Row * COLUMNS + column of a ray. Rows follow the sine of the elevation."""
    x, y, z = ray
    ratio = (abs(x) - abs(y)) / (abs(x) + abs(y) + 1e-20)
    azimuth = math.pi / 4 - ratio * (0.9817 - 0.1963 * ratio * ratio)  # within 0.6 degrees
    azimuth = math.copysign(math.pi - azimuth if x < 0 else azimuth, y)
    column = int((azimuth + math.pi) / BIN_RAD) & (COLUMNS - 1)
    return min(int((z / length + 1) / BIN_RAD), ROWS - 1) * COLUMNS + column


def panorama_of(points: Array, bins: Array, poses: Array, pose_index: Array) -> Panorama:
    image, column_poses = np.zeros(ROWS * COLUMNS, np.int32), np.full(COLUMNS, -1, np.int32)
    panorama = Panorama(points, bins, poses, pose_index, image, column_poses)
    _draw(panorama)
    return panorama


@kernel
def _draw(panorama: Panorama) -> None:
    bins, image, column_poses = panorama.bins, panorama.image, panorama.column_poses
    for i in range(len(bins)):
        if bins[i] >= 0:
            image[u64(bins[i])] = i + 1
            column_poses[bins[i] & (COLUMNS - 1)] = panorama.pose_index[i]
        elif bins[i] != INVALID and image[-2 - bins[i]] <= 0:
            image[-2 - bins[i]] = -1 - i
            column_poses[(-2 - bins[i]) & (COLUMNS - 1)] = panorama.pose_index[i]
    for column in range(COLUMNS):
        if column_poses[column] < 0:
            column_poses[column] = max(column_poses[column - 1], 0)


@inline
def look(panorama: Panorama, line: int, column: int) -> int:
    if not 0 <= line < ROWS:
        return 0
    return i64(panorama.image[u64(line * COLUMNS + (column & (COLUMNS - 1)))])


@inline
def neighbour(panorama: Panorama, at: int, up: int, left: int, start: int) -> int:
    """The first return along a strip three bins wide, from `start` bins away; negative for none."""
    for step in range(start, start + MAX_GAP_BINS):
        line, column = at // COLUMNS + up * step, (at & (COLUMNS - 1)) + left * step
        found = (
            look(panorama, line, column)
            or look(panorama, line + left, column + up)
            or look(panorama, line - left, column - up)
        )
        if found:
            return found - 1
    return -1


@inline
def point_at(panorama: Panorama, index: int) -> Vector:
    return row(panorama.points, index, 0) if index >= 0 else h.NOWHERE


@inline
def origin_of(panorama: Panorama, index: int) -> Vector:
    return position(panorama.poses[panorama.pose_index[index]])


@inline
def _continues(ray: Vector, step: Vector, earlier: Vector) -> bool:
    """Whether a step between rings goes on as the last did, to a small part of their gap."""
    gap, miss = cross(step, ray), cross(step, earlier)
    close = dot(miss, miss) * dot(ray, ray) < 0.02 * dot(gap, gap) * dot(earlier, earlier)
    return close and dot(step, earlier) > 0


@kernel
def orient(panorama: Panorama, hits: Array, samples: Array) -> None:
    """Give each hit its normal and weight, from the neighbours of one of its points."""
    for hit in range(len(hits)):
        point, at = row(panorama.points, samples[hit], 0), i64(panorama.bins[samples[hit]])
        ray = sub(point, origin_of(panorama, samples[hit]))
        start = min(max(int(0.7 / BIN_RAD / math.sqrt(dot(ray, ray))), 2), 64)
        left = point_at(panorama, neighbour(panorama, at, 0, 1, start))
        right = point_at(panorama, neighbour(panorama, at, 0, -1, start))
        above = point_at(panorama, neighbour(panorama, at, 1, 0, start))
        lower = neighbour(panorama, at, -1, 0, start)
        below = point_at(panorama, lower)
        step = sub(point, below)
        # Far ground is met almost edge-on, like a leap in depth, but in line with the rings before.
        if dot(step, ray) > 0 and dot(step, ray) ** 2 > 0.97 * dot(step, step) * dot(ray, ray):
            lowest = neighbour(panorama, i64(panorama.bins[lower]), -1, 0, start)
            if _continues(ray, step, sub(below, point_at(panorama, lowest))):
                above = add(point, step)
        normal, hits[hit, h.THIN] = h.surface_at(point, ray, (right, left), (below, above))
        put(hits, hit, h.NORMAL, normal)
        hits[hit, h.WEIGHT] = min(hits[hit, h.WEIGHT], 3.0) / 3.0

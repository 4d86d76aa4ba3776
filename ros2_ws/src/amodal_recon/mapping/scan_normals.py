"""Normals for a cloud of any scan pattern, from each return's neighbours in direction."""

import math

import numpy as np

from amodal_recon.geometry.vectors import dot, put, row, sub
from amodal_recon.jit import Array, Vector, inline, kernel
from amodal_recon.mapping import hits as h

COLUMNS = 1024  # of the panorama, whose rows span the same angle at the horizon
BIN_RAD = 2 * math.pi / COLUMNS
ROWS = round(2 / BIN_RAD)
MAX_GAP_BINS = 12  # 4 degrees: twice the gap between the rings of a 16-beam lidar


@inline
def direction_bin(ray: Vector, length: float) -> int:
    """Row * COLUMNS + column of a ray in the panorama. Rows follow the sine of the elevation."""
    x, y, z = ray
    ratio = (abs(x) - abs(y)) / (abs(x) + abs(y) + 1e-20)
    azimuth = math.pi / 4 - ratio * (0.9817 - 0.1963 * ratio * ratio)  # within 0.6 degrees
    azimuth = math.copysign(math.pi - azimuth if x < 0 else azimuth, y)
    column = int((azimuth + math.pi) / BIN_RAD) & (COLUMNS - 1)
    return min(int((z / length + 1) / BIN_RAD), ROWS - 1) * COLUMNS + column


@kernel
def _draw(bins: Array, panorama: Array) -> None:
    for i in range(len(bins)):
        if bins[i] >= 0:
            panorama[bins[i]] = i + 1


def panorama_of(bins: Array) -> Array:
    """For each direction bin, one of its points' indices plus one."""
    panorama = np.zeros(ROWS * COLUMNS, np.int32)
    _draw(bins, panorama)
    return panorama


@inline
def _look(panorama: Array, line: int, column: int) -> int:
    if not 0 <= line < ROWS:
        return 0
    return panorama[np.uint64(line * COLUMNS + (column & (COLUMNS - 1)))]


@inline
def _neighbour(points: Array, panorama: Array, at: int, up: int, left: int, start: int) -> Vector:
    """The first return along a strip three bins wide, from `start` bins away."""
    for step in range(start, start + MAX_GAP_BINS):
        line, column = at // COLUMNS + up * step, (at & (COLUMNS - 1)) + left * step
        found = (
            _look(panorama, line, column)
            or _look(panorama, line + left, column + up)
            or _look(panorama, line - left, column - up)
        )
        if found:
            return row(points, found - 1, 0)
    return h.NOWHERE


@kernel
def orient(
    hits: Array, samples: Array, origins: Array, points: Array, bins: Array, panorama: Array
) -> None:
    """Give each hit its normal and weight. `origins` is (hits, 3); the rest are by point."""
    for hit in range(len(hits)):
        point, at = row(points, samples[hit], 0), bins[samples[hit]]
        ray = sub(point, row(origins, hit, 0))
        start = min(max(int(0.7 / BIN_RAD / math.sqrt(dot(ray, ray))), 2), 64)
        beside = (
            _neighbour(points, panorama, at, 0, -1, start),
            _neighbour(points, panorama, at, 0, 1, start),
        )
        around = (
            _neighbour(points, panorama, at, -1, 0, start),
            _neighbour(points, panorama, at, 1, 0, start),
        )
        normal, hits[hit, h.THIN] = h.surface_at(point, ray, beside, around)
        put(hits, hit, h.NORMAL, normal)
        hits[hit, h.WEIGHT] = min(hits[hit, h.WEIGHT], 3.0) / 3.0

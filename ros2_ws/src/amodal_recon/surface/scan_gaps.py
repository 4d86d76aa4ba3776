"""Samples of the surface between the rings of one scan, whose sensor is at the origin.

The scan is cut into thin upright slices. In each, returns sorted by elevation make a profile.
Neighbours on one surface are joined; across a leap in depth, each side goes on half way.
"""

import math
from typing import NamedTuple

import numpy as np

from amodal_recon.jit import Array
from amodal_recon.surface.neighbourhoods import PROBES, some_of, tree_of

SLICE_RAD = math.radians(0.1), math.radians(0.5)  # least, and most where the scan is dense enough
MOST_GAPS = 4  # usual gaps that one link may span
LONGEST = 60  # cells
STEP = 0.45  # cells between samples
STEEP_RAD = 0.2  # a lone ring further than this from the horizon lies on a floor or ceiling


class _Profiles(NamedTuple):
    """Returns in order, and the links from each to the next, with one more at either end."""

    points: Array
    elevations: Array
    gap_rad: float  # the usual one between rings
    steps: Array  # (N + 1, 3)
    angles: Array  # (N + 1,) infinite between slices, and over long runs without a return
    joined: Array  # (N + 1,) bool


def slice_rad(points: Array) -> float:
    """So wide that each ring has a return in it."""
    directions = points / np.linalg.norm(points, axis=1, keepdims=True)
    angles = tree_of(directions).query(some_of(directions, PROBES), [2, 3, 16])[0]
    _, beside, around = np.median(angles, axis=0)
    return float(max(1.4 * beside, np.clip(0.62 * around, *SLICE_RAD)))


def fill_gaps(points: Array, width_rad: float) -> Array:
    """For points in cells: (N, 6) samples, each with a rough normal that faces the sensor."""
    profiles = _profiles(points, width_rad)
    joined = profiles.joined[1:]
    strokes = [(profiles.points[joined], profiles.steps[1:][joined], 1)]
    strokes += [(*_onward(profiles, way), way) for way in (1, -1)]
    samples = [_paint(starts, steps, way, width_rad) for starts, steps, way in strokes]
    return np.concatenate(samples)


def _profiles(points: Array, width_rad: float) -> _Profiles:
    x, y, z = points.T
    slices, elevations = np.arctan2(y, x) // width_rad, np.arctan2(z, np.hypot(x, y))
    order = np.lexsort((elevations, slices))
    heights = (4 * slices + elevations)[order]
    # One return for each ring; where rings touch, one for each width.
    is_apart = np.diff(heights, prepend=-np.inf) > width_rad
    from_first = heights - heights[is_apart][np.cumsum(is_apart) - 1]
    order = order[is_apart | (np.diff(from_first // (1.2 * width_rad), prepend=0) > 0)]
    points, elevations = points[order], elevations[order]

    angles = np.where(np.diff(slices[order]) == 0, np.diff(elevations), np.inf)
    gap_rad = float(np.median(angles[angles < np.inf])) if np.any(angles < np.inf) else width_rad
    angles[angles > MOST_GAPS * gap_rad] = np.inf
    steps, ranges = np.diff(points, axis=0), np.linalg.norm(points, axis=1)
    lengths = np.linalg.norm(steps, axis=1) + 1e-9
    units, linked = steps / lengths[:, None], (angles < np.inf) & (lengths < LONGEST)
    # The flatter the view of a link, the more it looks like a leap, and the straighter it must be.
    facing = (np.minimum(ranges[1:], ranges[:-1]) * angles / lengths).clip(0, 1)
    most_bend = np.minimum(0.6 * np.minimum(facing[1:], facing[:-1]), 0.3)
    straight = np.einsum("ij,ij->i", units[1:], units[:-1]) > np.cos(most_bend)
    straight = np.pad(straight & linked[1:] & linked[:-1], 1)
    is_level, is_upright = np.abs(units[:, 2]) < 0.25 * facing, np.abs(units[:, 2]) > 0.97
    joined = linked & (straight[1:] | straight[:-1] | is_level | is_upright)
    angles = np.pad(angles, 1, constant_values=np.inf)
    steps = np.pad(steps, ((1, 1), (0, 0)))
    return _Profiles(points, elevations, gap_rad, steps, angles, np.pad(joined, 1))


def _onward(profiles: _Profiles, way: int) -> tuple[Array, Array]:
    """Strokes from the returns at which a profile breaks off, going up (1) or down (-1)."""
    ahead, behind = (slice(1, None), slice(-1))[::way]
    ends = ~profiles.joined[ahead]
    points, elevations = profiles.points[ends], profiles.elevations[ends, None]
    level = -np.sign(elevations) * points * (1, 1, 0)
    guessed = np.where(np.abs(elevations) > STEEP_RAD, level, (0, 0, 1))
    units = way * np.where(
        profiles.joined[behind][ends, None], profiles.steps[behind][ends], guessed
    )
    units /= np.linalg.norm(units, axis=1, keepdims=True) + 1e-9
    angles, ranges = profiles.angles[ahead][ends], np.linalg.norm(points, axis=1)
    angles = np.where(
        angles < np.inf, np.minimum(angles, 1.5 * profiles.gap_rad) / 2, profiles.gap_rad
    )
    to_ray = np.arccos((np.einsum("ij,ij->i", units, points) / ranges).clip(-1, 1))
    lengths = ranges * np.sin(angles) / np.maximum(np.sin(to_ray - angles), 0.08)
    return points, units * np.minimum(lengths, LONGEST)[:, None]


def _paint(starts: Array, steps: Array, way: int, width_rad: float) -> Array:
    """Samples over strokes that are as wide as their slices."""
    sideways = np.c_[-starts[:, 1], starts[:, 0], np.zeros(len(starts))] * width_rad
    normals = way * np.cross(steps, sideways)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True) + 1e-12
    long, wide = (
        1 + (np.linalg.norm(each, axis=1) / STEP).astype(int) for each in (steps, sideways)
    )
    counts = (long + 1) * wide
    stroke = np.arange(len(starts)).repeat(counts)
    along, across = np.divmod(
        np.arange(len(stroke)) - (counts.cumsum() - counts)[stroke], wide[stroke]
    )
    points = starts[stroke] + steps[stroke] * (along / long[stroke])[:, None]
    points += sideways[stroke] * ((across + 0.5) / wide[stroke] - 0.5)[:, None]
    return np.c_[points, normals[stroke]]

"""Samples of the surface between the rings of one scan, whose sensor is at the origin.

The scan is cut into thin upright slices. In each, returns sorted by elevation make a profile.
Neighbours on one surface are joined. Where a profile breaks, each side goes on: to a corner if
they make one, and else half way. Each such stroke then has to agree with those along its ring.
"""

import math
from collections.abc import Iterator

import numpy as np

from amodal_recon.jit import Array
from amodal_recon.surface.neighbourhoods import (
    PROBES,
    check_size,
    repeated,
    some_of,
    thinned,
    tree_of,
)

SLICE_RAD = math.radians(0.1), math.radians(0.5)  # least, and most where the scan is dense enough
MOST_GAPS = 4  # usual gaps that one link may span
LONGEST = 60  # cells
STEP, THINNED = 0.45, 0.6  # cells between samples, as painted and as kept
PAINTED_AT_ONCE = 500_000
STEEP_RAD = 0.2  # a lone ring further than this from the horizon may lie on a floor or ceiling
VOTERS = 5  # to either side along a ring
MOST_SKIPPED = 4  # slices in which a ring has no return
OBLIQUE = 7.0  # widths of a slice between neighbours on a ring
SLENDER = 3.0  # times its ring's run that a stroke may reach over the ground


def slice_rad(points: Array) -> float:
    """So wide that each ring has a return in it."""
    directions = points / np.linalg.norm(points, axis=1, keepdims=True)
    angles = tree_of(directions).query(some_of(directions, PROBES), [3, 16])[0]
    beside, around = np.median(angles, axis=0)
    return float(max(1.4 * beside, np.clip(0.62 * around, *SLICE_RAD)))


def fill_gaps(points: Array, width_rad: float) -> Array:
    """For points in cells: (N, 6) samples, each with a rough normal that faces the sensor."""
    profiles, samples = _Profiles(points, width_rad), list[Array]()
    for way in (1, -1):
        strokes = profiles.strokes(way)
        usual = np.median(strokes[profiles.ring], axis=1)
        agrees = profiles.is_joined(way) & (_length(strokes - usual) < 0.25 * _length(strokes))
        strokes[~agrees] = usual[~agrees]
        reach = _length(strokes[:, :2] * ~(agrees & profiles.is_joined(-way))[:, None])
        strokes *= np.minimum(SLENDER * profiles.runs / reach, 1)[:, None]
        samples += _paint(profiles.points, strokes, way * profiles.sideways)
    return thinned(np.concatenate(samples), THINNED)


def _length(vectors: Array) -> Array:
    return np.linalg.norm(vectors, axis=1) + 1e-12


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b)


class _Profiles:
    """Returns by slice and elevation. Link i goes from return i to the next, which for the last
    of a slice is no link at all. `way` is 1 for up and -1 for down."""

    def __init__(self, points: Array, width_rad: float) -> None:
        x, y, z = points.T
        azimuths, elevations = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
        order = np.lexsort((elevations, slices := azimuths // width_rad))
        # One return for each ring; where rings touch, one for each width.
        heights = (4 * slices + elevations)[order]
        is_apart = np.diff(heights, prepend=-np.inf) > width_rad
        from_first = heights - heights[is_apart][np.cumsum(is_apart) - 1]
        order = order[is_apart | (np.diff(from_first // (1.2 * width_rad), prepend=0) > 0)]
        self.points, self._elevations = points[order], elevations[order]
        self._follow_rings(azimuths[order], slices[order], width_rad)

        angles = np.diff(self._elevations, append=np.inf)
        angles[np.diff(slices[order], append=np.inf) != 0] = np.inf
        real = angles[angles < np.inf]
        self._gap_rad = float(np.median(real)) if len(real) else width_rad
        self._angles = np.where(angles > MOST_GAPS * self._gap_rad, np.inf, angles)
        self._links = np.roll(self.points, -1, axis=0) - self.points
        self._joined = self._on_one_surface()

    def _follow_rings(self, azimuths: Array, slices: Array, width_rad: float) -> None:
        """Find each return's neighbours along its ring, and smooth it with them."""
        points, own = self.points, np.arange(len(self.points))
        places = np.c_[slices, self._elevations / width_rad / 2]
        tree, widths, runs = tree_of(places), _length(points) * width_rad, []
        for side in (-1, 1):
            runs.append([own])
            for skip in range(MOST_SKIPPED + 1, 0, -1):
                distances, found = tree.query(places + np.array([side * skip, 0]))
                is_near = _length(points[found] - points) < (OBLIQUE + skip) * widths
                runs[-1][0] = np.where((distances < 0.5) & is_near, found, runs[-1][0])
            for _ in range(VOTERS - 1):
                runs[-1].append(runs[-1][0][runs[-1][-1]])
        self.ring = np.column_stack([*runs[0][::-1], own, *runs[1]])
        ends = self.ring[:, 0], self.ring[:, -1]
        for _ in range(3):
            ends = ends[0][ends[0]], ends[1][ends[1]]
        self.runs = _length(points[ends[1]] - points[ends[0]]) + widths
        left, right = runs[0][1], runs[1][1]
        across = np.c_[-points[:, 1], points[:, 0], np.zeros(len(points))]
        turned = (azimuths[right] - azimuths[left])[:, None]
        along = (points[right] - points[left]) / np.maximum(turned, width_rad)
        self.sideways = np.where(turned > 1.5 * width_rad, along, across) * width_rad
        self._is_arc = np.abs(_dot(self.sideways, points)) < 0.3 * widths * _length(points)
        is_inside = slices[right] - slices[left] == 4
        spans = (slices[runs[1][0]] - slices[runs[0][0]]).clip(2, None)[:, None] / 2
        self.sideways *= spans
        smooth = points[self.ring[:, VOTERS - 2 : VOTERS + 3]].mean(axis=1)
        shift = smooth - points
        shift -= self.sideways * (_dot(shift, self.sideways) / _length(self.sideways) ** 2)[:, None]
        self.points = points + shift * (is_inside & (_length(shift) < 0.6))[:, None]

    def _on_one_surface(self) -> Array:
        lengths, ranges = _length(self._links), _length(self.points)
        units, linked = (
            self._links / lengths[:, None],
            (self._angles < np.inf) & (lengths < LONGEST),
        )
        # The flatter the view of a link, the more it looks like a leap, and the straighter it
        # has to be.
        facing = (np.minimum(ranges, np.roll(ranges, -1)) * self._angles / lengths).clip(0, 1)
        most_bend = np.minimum(0.6 * np.minimum(facing, np.roll(facing, 1)), 0.3)
        straight = _dot(units, np.roll(units, 1, axis=0)) > np.cos(most_bend)
        straight &= linked & np.roll(linked, 1)
        is_level, is_upright = np.abs(units[:, 2]) < 0.15 * facing, np.abs(units[:, 2]) > 0.97
        return linked & (straight | np.roll(straight, -1) | is_level | is_upright)

    @staticmethod
    def _ahead(by_link: Array, way: int) -> Array:
        return by_link if way > 0 else np.roll(by_link, 1, axis=0)

    def is_joined(self, way: int) -> Array:
        return self._ahead(self._joined, way)

    def _headings(self, way: int) -> Array:
        """The way each return's surface would go on: as it came, or else level or upright."""
        elevations = self._elevations[:, None]
        level = -np.sign(elevations) * self.points * (1, 1, 0)
        is_level = (np.abs(elevations) > STEEP_RAD) & self._is_arc[:, None]
        guessed = np.where(is_level, level, (0, 0, 1))
        came = np.where(self.is_joined(-way)[:, None], self._ahead(self._links, -way), guessed)
        return way * came / _length(came)[:, None]

    def strokes(self, way: int) -> Array:
        """(N, 3) from each return: half its link, or how far its surface is taken to go on."""
        points, headings, ranges = self.points, self._headings(way), _length(self.points)
        links, angles = way * self._ahead(self._links, way), self._ahead(self._angles, way)
        to_ray = np.arccos((_dot(headings, points) / ranges).clip(-1, 1))

        def to_turn(angle: Array) -> Array:
            return ranges * np.sin(angle) / np.maximum(np.sin(to_ray - angle), 0.08)

        has_next, gap_rad = angles < np.inf, self._gap_rad
        angles = np.where(has_next, angles, 0)
        lengths = to_turn(np.where(has_next, np.minimum(angles, 1.5 * gap_rad) / 2, gap_rad))
        lengths *= np.where(self.is_joined(-way), 1, 0.7)
        theirs = np.roll(self._headings(-way), -way, axis=0)
        cosine = _dot(headings, theirs)
        to_corner = _dot(links, headings - cosine[:, None] * theirs) / (1.0001 - cosine**2)
        is_corner = (
            has_next & (np.abs(cosine) < 0.7) & (to_corner > 0) & (to_corner < to_turn(angles))
        )
        is_corner &= _dot(headings * to_corner[:, None] - links, theirs) > 0
        lengths = np.minimum(np.where(is_corner, to_corner, lengths), LONGEST)
        return np.where(self.is_joined(way)[:, None], links / 2, headings * lengths[:, None])


def _paint(starts: Array, strokes: Array, sideways: Array) -> Iterator[Array]:
    """Samples over strokes that are as wide as their slices."""
    normals = np.cross(strokes, sideways)
    normals /= _length(normals)[:, None]
    long, wide = (1 + (_length(each) / STEP).astype(int) for each in (strokes, sideways))
    counts = (long + 1) * wide
    check_size(counts.sum() // 2)
    for part in np.array_split(np.arange(len(starts)), counts.sum() // PAINTED_AT_ONCE + 1):
        which, numbers = repeated(counts[part])
        which = part[which]
        along, across = np.divmod(numbers, wide[which])
        points = starts[which] + strokes[which] * (along / long[which])[:, None]
        points += sideways[which] * ((across + 0.5) / wide[which] - 0.5)[:, None]
        yield thinned(np.c_[points, normals[which]], THINNED)

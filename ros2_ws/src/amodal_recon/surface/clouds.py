"""From a user's cloud to the points that a fit can trust, measured from their middle."""

from dataclasses import dataclass

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry.cells import number_cells
from amodal_recon.jit import Array
from amodal_recon.surface.neighbourhoods import (
    PROBES,
    is_one_layer,
    some_of,
    spacing_and_extents,
    tree_of,
)

LEAST_POINTS = 32
MOST_FOR_OBJECT = 30_000
SAMPLED = 1_500_000  # points from which a cloud's nature is judged
LARGEST = 1e37  # beyond it, a number is a marker or damage
FAR = 15  # times as far from the middle as nine points in ten


@dataclass
class Cleaned:
    middle: Array  # (3,) in the user's coordinates
    points: Array  # (N, 3) float64 from the middle
    distinct: Array  # of them, or of a sample if there are very many
    notices: list[str]


def clean(points: Array) -> Cleaned:
    total, finite = len(points), ((points > -LARGEST) & (points < LARGEST)).all(axis=1)
    points = points[finite]
    notices = [f"Left out {total - len(points):,} points that are not finite."] * (
        len(points) < total
    )
    _check_count(points, "finite points")
    middle = np.median(some_of(points, SAMPLED), axis=0)
    points -= middle
    sizes = np.maximum(points.max(axis=1), -points.min(axis=1))
    if not sizes.any():
        raise InputError("All points of the cloud are in the same place, so it has no surface.")
    usual = np.quantile(some_of(sizes[sizes > 0], SAMPLED), 0.9)
    if (far := sizes > FAR * usual).any():
        points = points[~far]
        notices.append(f"Left out {far.sum():,} points that lie far from the rest.")
    sample = some_of(points, SAMPLED)
    distinct = sample[number_cells(np.rint(sample / usual * 1e6))[2]]
    _check_count(distinct, "distinct points")
    _, width, length = np.linalg.eigvalsh(np.cov(distinct.T / usual))
    if width < 1e-7 * length:
        raise InputError("All points of the cloud lie on one line, so it has no surface.")
    return Cleaned(middle, points, distinct, notices)


def _check_count(points: Array, what: str) -> None:
    if len(points) < LEAST_POINTS:
        raise InputError(f"The cloud has {len(points)} {what}; a surface needs {LEAST_POINTS}.")


def without_strays(points: Array, reach: float | Array) -> Array:
    """The points with three others within reach."""
    kept = points[tree_of(points).query(points, [4])[0][:, 0] < reach]
    if len(kept) < LEAST_POINTS:
        raise InputError("Too few points are near others to make a surface: check --cell-size.")
    return kept


def looks_like_an_object(points: Array) -> bool:
    """Sparse points tell no normals, and only a closed shape can be made of them."""
    if len(points) > MOST_FOR_OBJECT:
        return False
    if spacing_and_extents(some_of(points, 1000))[0] < 0.003 * np.ptp(points, axis=0).max():
        return False  # small things far apart
    thickness = spacing_and_extents(points)[1][:, 0]
    is_dense = len(points) > 4000 and np.quantile(thickness, 0.7) < 0.15
    return not (is_dense or np.quantile(thickness, 0.9) < 0.04 or is_one_layer(points))


def lies_on_lines(points: Array) -> bool:
    return len(points) > PROBES and bool(np.median(spacing_and_extents(points)[1][:, 1]) < 0.35)


def is_seen_from(points: Array, origin: Array) -> bool:
    """Whether neighbours are evenly spaced in angle, as seen from there, rather than in length."""
    probes = some_of(points, PROBES)
    gaps = np.log(tree_of(points).query(probes, [5])[0][:, 0])
    ranges = np.log(np.linalg.norm(probes - origin, axis=1) + 1e-300)
    gap_spread, angle_spread = (np.ptp(np.quantile(v, [0.2, 0.8])) for v in (gaps, gaps - ranges))
    return bool(angle_spread < 0.7 * gap_spread)


def finest_cell(points: Array) -> float:
    """A little over the spacing; or more, where noise would hide a surface at that scale."""
    cells: list[tuple[float, float]] = []
    while not cells or (len(cells) < 4 and len(points) > PROBES):
        spacing, extents = spacing_and_extents(points)
        cells.append((max(np.median(extents[:, 0]), 0.22), 1.4 * spacing))
        if cells[-1][0] == 0.22:
            break
        points = some_of(points, len(points) // 4)
    return min(cells, key=lambda each: each[0] if each[0] < 0.7 * cells[0][0] else cells[0][0])[1]

"""Smooth camera paths through a scene's poses."""

import numpy as np
from scipy.interpolate import make_interp_spline
from scipy.spatial.transform import Rotation, Slerp

from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.priors.views import separation


def tour(places: Array, depth: float) -> list[int]:
    """A short order in which to visit (N, 4, 4) poses: the given one, unless that zigzags."""
    apart = separation(places[:, None], places, depth)
    tours = [list(range(len(places)))]
    for start in tours[0]:
        order, left = [start], [each for each in tours[0] if each != start]
        while left:
            order.append(left.pop(int(apart[order[-1], left].argmin())))
        tours.append(order)
    lengths = np.array([apart[order[:-1], order[1:]].sum() for order in tours])
    return tours[0 if lengths[0] < 1.1 * lengths.min() else int(lengths.argmin())]


def spline_poses(places: Array, at: Array) -> Array:
    """On a B-spline through two or more poses; `at` runs from 0 at the first, by 1 to each next."""
    # Knots follow the distance, or the curve would swing wide between uneven gaps.
    gaps = np.linalg.norm(np.diff(places[:, :3, 3], axis=0), axis=1)
    knots = np.r_[0, np.cumsum(gaps + 0.01 * gaps.mean() + 1e-9)]
    along = np.interp(at, np.arange(len(places)), knots)
    positions = make_interp_spline(knots, places[:, :3, 3], min(3, len(places) - 1))(along)
    turns = Slerp(knots, Rotation.from_matrix(places[:, :3, :3]))(along)
    return poses.compose(turns.as_matrix(), positions)

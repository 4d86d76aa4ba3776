"""The motion scaffold: a graph of nodes, each with a pose in each of a few frames."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg
from scipy.spatial import cKDTree
from scipy.spatial.transform import Rotation

from amodal_recon.geometry.cells import number_cells
from amodal_recon.jit import Array

NEIGHBOURS = 8  # counting the node itself
CUT_UNITS = 6.0  # curves further apart are not joined
RIGIDITY, SMOOTHNESS, UNSEEN = 0.03, 0.003, 0.01  # weights, where a sighting has 1
ROUNDS = 3


class Scaffold(NamedTuple):
    positions: Array  # (frames, N, 3) float32
    turns: Array  # (frames, N, 4) float32 w x y z, from the first frame
    visible: Array  # (frames, N)
    neighbours: Array  # (N, NEIGHBOURS) int32; the node itself where there are too few
    units: Array  # (N,) float32: about the spacing of nodes there


def build_scaffold(curves: Array, visible: Array, units: Array) -> Scaffold:
    """From (frames, N, 3) lifted tracks, and the spacing that is wanted at each."""
    kept = _thinned(curves, visible, units)
    curves, visible, units = curves[:, kept].astype(float), visible[:, kept], units[kept]
    curves = _continued(curves, visible)
    neighbours = _graph(curves, units)
    curves, steps = _relaxed(curves, visible, neighbours)
    turns = [Rotation.identity(len(units))]
    for step in steps:
        turns.append(Rotation.from_matrix(step) * turns[-1])
    wxyz = np.roll([turn.as_quat() for turn in turns], 1, axis=2)
    return Scaffold(
        curves.astype("f4", order="C"),
        wxyz.astype("f4"),
        visible.copy(),
        neighbours,
        units.astype("f4"),
    )


def _thinned(curves: Array, visible: Array, units: Array) -> Array:
    """In each cell of each frame, the curve that is seen for longest."""
    order, kept = np.argsort(-visible.sum(axis=0), kind="stable"), np.zeros(len(units), bool)
    levels = np.floor(np.log2(units / units.min()) * 2).astype(int)
    sizes = units.min() * 2 ** (levels / 2)
    for points, seen in zip(curves, visible, strict=True):
        rivals = np.r_[np.flatnonzero(kept & seen), order[(seen & ~kept)[order]]]
        cells = points[rivals] // sizes[rivals, None] + 100_000 * levels[rivals, None]
        kept[rivals[number_cells(cells)[2]]] = True
    return kept


def _continued(curves: Array, visible: Array) -> Array:
    """Where a node is not seen, it goes along with the nearest that are."""
    known = visible.copy()
    for order in (range(len(curves)), range(len(curves))[::-1]):
        for a, b in pairwise(order):
            lost, leaders = known[a] & ~known[b], visible[a] & visible[b]
            curves[b, lost] = curves[a, lost]
            if count := min(4, leaders.sum()):
                apart, nearest = cKDTree(curves[a, leaders]).query(
                    curves[a, lost], range(1, count + 1)
                )
                weights = 1 / (apart + 1e-9) ** 2
                steps = (curves[b, leaders] - curves[a, leaders])[nearest]
                curves[b, lost] += np.einsum("nk,nki->ni", weights / weights.sum(1)[:, None], steps)
            known[b] |= lost
    return curves


def _graph(curves: Array, units: Array) -> Array:
    """Nodes are neighbours if they stay close: a hand that brushes a hip is not joined to it."""
    own = np.arange(len(units))[:, None]
    samples = np.hstack(list(curves[[0, len(curves) // 2, -1]]))
    near = cKDTree(samples).query(samples, 2 * NEIGHBOURS)[1]
    near = np.where(near < len(units), near, own)
    apart = np.sort(np.linalg.norm(curves[:, near] - curves[:, own], axis=3), axis=0)
    apart = apart[-min(3, len(curves))] + np.where(near == own, np.inf, 0)  # a robust maximum
    best = np.argsort(apart, axis=1)[:, : NEIGHBOURS - 1]
    is_joined = np.take_along_axis(apart, best, 1) < CUT_UNITS * units[:, None]
    return np.c_[own, np.where(is_joined, np.take_along_axis(near, best, 1), own)].astype(np.int32)


def _relaxed(curves: Array, visible: Array, neighbours: Array) -> tuple[Array, Array]:
    """As rigid and as smooth as the sightings allow; with each node's turn from frame to frame.

    The best turns for the positions, and the best positions for the turns, are found by turns.
    """
    frames, count = visible.shape
    each = sparse.eye_array(count, format="csr")
    edges = each[neighbours.ravel()] - each[np.arange(count).repeat(NEIGHBOURS)]
    change, bend = (sparse.csr_array(np.diff(np.eye(frames), n, axis=0)) for n in (1, 2))
    strain, swerve = sparse.kron(change, edges, "csr"), sparse.kron(bend, each, "csr")
    held, tracked = np.where(visible, 1, UNSEEN).reshape(-1, 1), curves.reshape(-1, 3)
    matrix = sparse.diags_array(held[:, 0]) + RIGIDITY * strain.T @ strain
    matrix += SMOOTHNESS * swerve.T @ swerve
    easing = sparse.diags_array(1 / matrix.diagonal())
    for _ in range(ROUNDS):
        arms = curves[:, neighbours] - curves[:, :, None]
        steps = _best_turns(arms[:-1], arms[1:])
        turned = (arms[:-1] @ steps.swapaxes(2, 3) - arms[:-1]).reshape(-1, 3)
        now = curves.reshape(-1, 3)
        pulls = held * tracked + RIGIDITY * strain.T @ turned - matrix @ now
        moves = [cg(matrix, pull, M=easing, maxiter=15)[0] for pull in pulls.T]
        curves = (now + np.column_stack(moves)).reshape(curves.shape)
    return curves, steps


def _best_turns(before: Array, after: Array) -> Array:
    """Of (..., K, 3) arms. Too few to tell a turn leave it near none."""
    spread = np.einsum("...ki,...ki->...", before, before)[..., None, None]
    u, _, vt = np.linalg.svd(after.swapaxes(-1, -2) @ before + (0.02 * spread + 1e-20) * np.eye(3))
    u[..., 2] *= np.linalg.det(u @ vt)[..., None]
    return u @ vt

"""Moves splats with the scaffold's nodes, blending their motions as dual quaternions."""

import math

import numpy as np
from scipy.spatial import cKDTree

from amodal_recon.geometry.vectors import add, along, cross, dot, put, row, scale, sub
from amodal_recon.jit import Array, Vector, inline, kernel, plain
from amodal_recon.scenes.pastel.scaffold import Scaffold
from amodal_recon.scenes.splats.model import Splats

RADIUS_UNITS = 0.8


class Skin:
    """Splats as they are in one frame of a scaffold, each bound to its nearest node there."""

    def __init__(self, splats: Splats, scaffold: Scaffold, frame: int) -> None:
        self._splats, self._scaffold, self._frame = splats, scaffold, frame
        self._shape = (
            plain(splats[0].cpu().numpy(), np.float32),
            plain(splats[1].cpu().numpy(), np.float32),
        )
        seen = np.flatnonzero(scaffold.visible[frame] | ~scaffold.visible[frame].any())
        self._nodes = seen[cKDTree(scaffold.positions[frame, seen]).query(self._shape[0])[1]]

    def at(self, frame: float) -> Splats:
        """At any time within the scaffold's frames."""
        positions, turns, _, neighbours, units = self._scaffold
        first = min(int(frame), len(positions) - 2)
        share, (early, late) = frame - first, turns[first : first + 2]
        turn = (1 - share) * early + share * late * np.copysign(1, np.sum(early * late, 1))[:, None]
        turn /= np.linalg.norm(turn, axis=1, keepdims=True)
        position = (1 - share) * positions[first] + share * positions[first + 1]
        born = np.c_[turns[self._frame], positions[self._frame]]
        motions = np.empty((len(units), 8))
        _relative(plain(born, float), plain(np.c_[turn, position], float), motions)
        means, quaternions = map(np.empty_like, self._shape)
        graph = (
            plain(neighbours, np.int32),
            plain(positions[self._frame], float),
            plain(units, float),
        )
        _blend(*self._shape, self._nodes, *graph, motions, means, quaternions)
        new = self._splats.means.new_tensor
        return self._splats._replace(means=new(means), quaternions=new(quaternions))


@inline
def _times(w: float, v: Vector, other_w: float, other: Vector) -> tuple[float, Vector]:
    return w * other_w - dot(v, other), along(along(cross(v, other), other, w), v, other_w)


@inline
def _turned(w: float, v: Vector, point: Vector) -> Vector:
    return along(point, cross(v, along(cross(v, point), point, w)), 2.0)


@kernel
def _relative(born: Array, now: Array, motions: Array) -> None:
    """From rows of a quaternion and a position, to dual quaternions."""
    for i in range(len(motions)):
        w, v = _times(now[i, 0], row(now, i, 1), born[i, 0], scale(row(born, i, 1), -1.0))
        shift = sub(row(now, i, 4), _turned(w, v, row(born, i, 4)))
        dual_w, dual = _times(0.0, scale(shift, 0.5), w, v)
        motions[i, 0], motions[i, 4] = w, dual_w
        put(motions, i, 1, v)
        put(motions, i, 5, dual)


@kernel
def _blend(
    means: Array,
    quaternions: Array,
    nodes: Array,
    neighbours: Array,
    positions: Array,
    units: Array,
    motions: Array,
    moved: Array,
    turned: Array,
) -> None:
    for i in range(len(means)):
        own, point = nodes[i], row(means, i, 0)
        nearest = sub(point, row(positions, own, 0))
        w, v, dual_w, dual = 0.0, (0.0, 0.0, 0.0), 0.0, (0.0, 0.0, 0.0)
        for k in range(neighbours.shape[1]):
            node = neighbours[own, k]
            arm = sub(point, row(positions, node, 0))
            further = max(dot(arm, arm) - dot(nearest, nearest), 0.0)
            weight = math.exp(-further / (2 * (RADIUS_UNITS * units[own]) ** 2)) * (
                k == 0 or node != own
            )
            side = motions[own, 0] * motions[node, 0] + dot(
                row(motions, own, 1), row(motions, node, 1)
            )
            weight = math.copysign(weight, side)
            w, v = w + weight * motions[node, 0], along(v, row(motions, node, 1), weight)
            dual_w = dual_w + weight * motions[node, 4]
            dual = along(dual, row(motions, node, 5), weight)
        shrink = 1 / math.sqrt(w * w + dot(v, v))
        w, v = w * shrink, scale(v, shrink)
        shift = scale(_times(dual_w, dual, w, scale(v, -1.0))[1], 2 * shrink)
        put(moved, i, 0, add(_turned(w, v, point), shift))
        turned[i, 0], axis = _times(w, v, quaternions[i, 0], row(quaternions, i, 1))
        put(turned, i, 1, axis)

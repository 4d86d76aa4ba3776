"""Bundle adjustment in inverse depth, which stays well posed when the camera pans or stands."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import solve
from scipy.spatial.transform import Rotation

from amodal_recon.jit import Array

# Priors, as the pixels of error that one unit costs.
FOCAL_PRIOR = 60.0  # of its logarithm
GIVEN_PRIOR = 3000.0  # radians, and shares of the scene's depth
ERROR_PX, DRIFT_PX, GROWTH_PX = 0.4, 0.08, 8.0  # of a track; the second for each frame of it


class Sightings(NamedTuple):
    track: Array  # (M,)
    frame: Array  # (M,)
    pixels: Array  # (M, 2) from the principal point

    def take(self, chosen: Array) -> "Sightings":
        return Sightings(*(each[chosen] for each in self))


@dataclass
class Bundle:
    """A track is a pixel of its anchor frame, at some inverse depth."""

    anchors: Array  # (N,)
    pixels: Array  # (N, 2) from the principal point
    expected: Array  # (N,) inverse depths
    firmness: Array  # (N,) the weight of their prior
    nearness: Array  # (N,) as found so far
    poses: Array  # (frames, 4, 4) world from optical frame
    focal: float
    # A step aside looks much like a turn, and would also explain away a lens's faults. So this
    # share of the flow that it causes counts as error.
    aside: float = 0.05
    given: Array | None = None  # poses to stay near

    def _rays(self, track: Array) -> Array:
        """In the world."""
        rays = np.c_[self.pixels[track] / self.focal, np.ones(len(track))]
        return np.einsum("nij,nj->ni", self.poses[self.anchors[track], :3, :3], rays)

    def _baselines(self, seen: Sightings) -> Array:
        return self.poses[self.anchors[seen.track], :3, 3] - self.poses[seen.frame, :3, 3]

    def points(self, seen: Sightings) -> Array:
        """In the frames that saw them, times their inverse depths."""
        world = self._rays(seen.track) + self.nearness[seen.track, None] * self._baselines(seen)
        points = np.einsum("nji,nj->ni", self.poses[seen.frame, :3, :3], world)
        points[:, 2] = np.maximum(points[:, 2], 0.05)
        return points

    def misfits(self, seen: Sightings) -> Array:
        """(N,) each track's root mean square error, as a share of what a static one has."""
        points = self.points(seen)
        errors = np.sum((self.focal * points[:, :2] / points[:, 2:] - seen.pixels) ** 2, axis=1)
        gaps = np.abs(seen.frame - self.anchors[seen.track])
        growth = np.abs(np.log(points[:, 2]))  # a patch that changes its size is followed worse
        errors /= (ERROR_PX + DRIFT_PX * gaps + GROWTH_PX * np.minimum(growth, 0.5)) ** 2
        sums, counts = (np.bincount(seen.track, each, len(self.anchors)) for each in (errors, None))
        return np.sqrt(sums / np.maximum(counts, 1))

    def improve(self, seen: Sightings, free: range, first_focal: float | None = None) -> None:
        """One reweighted Gauss-Newton step of the `free` poses, the depths and, given its first
        guess, the focal length."""
        misfits = self.misfits(seen)
        trust = 1 / (1 + (misfits / max(1, np.quantile(misfits[seen.track], 0.3))) ** 2)
        weights = trust[seen.track]
        errors, by_cameras, by_depth = self._linearised(seen, free, weights)
        count, rows = len(self.anchors), np.arange(errors.size)
        depths = sparse.csr_array((by_depth, (rows, seen.track.repeat(2))), (errors.size, count))
        firm = (trust * self.firmness) ** 2  # so that a distrusted track still finds its depth
        firm /= 1 + (self.nearness / self.expected - 1) ** 2
        stiffness = 1.001 * np.bincount(seen.track.repeat(2), by_depth**2, count) + firm
        depth_pull = depths.T @ errors + firm * (self.expected - self.nearness)
        coupling = by_cameras.T @ depths
        eased = coupling.multiply(1 / stiffness).tocsr()
        own = (by_cameras.T @ by_cameras).toarray()
        matrix = own - (eased @ coupling.T).toarray()
        pull = by_cameras.T @ errors - eased @ depth_pull
        prior, wanted = self._priors(free, first_focal)
        matrix[np.diag_indices_from(matrix)] += prior**2 + 1e-6 * own.diagonal()
        pull += prior**2 * wanted
        if self.given is None:
            self._hold_still(matrix, pull, free, np.bincount(seen.frame, weights**2, free.stop))
        step = solve(matrix, pull, assume_a="gen")
        change = (depth_pull - coupling.T @ step) / stiffness
        change = change.clip(-0.7 * self.nearness, self.nearness + 0.1 * self.expected)
        self.nearness = np.maximum(self.nearness + change, 0.01 * self.expected)
        turns, moves = step[:-1].reshape(-1, 2, 3).swapaxes(0, 1)
        self.poses[free, :3, :3] = (
            Rotation.from_rotvec(turns).as_matrix() @ self.poses[free, :3, :3]
        )
        self.poses[free, :3, 3] += moves
        self.focal *= float(np.exp(np.clip(step[-1], -0.2, 0.2))) if first_focal else 1

    def _linearised(
        self, seen: Sightings, free: range, weights: Array
    ) -> tuple[Array, sparse.csr_array, Array]:
        """Weighted errors, and their slopes by the poses and focal length, and by depth."""
        points, rays, baselines = self.points(seen), self._rays(seen.track), self._baselines(seen)
        slopes, anchors = points[:, :2] / points[:, 2:], self.anchors[seen.track]
        nearness, turns = self.nearness[seen.track, None], self.poses[seen.frame, :3, :3]
        by_world = turns[:, :, :2].swapaxes(1, 2) - slopes[..., None] * turns[:, None, :, 2]
        by_world *= (self.focal / points[:, 2])[:, None, None]
        by_move = nearness[..., None] * by_world
        by_focal = np.einsum("nij,nj->ni", by_world, self.poses[anchors, :3, 2] - rays)
        blocks = [
            np.cross(by_world, (rays + nearness * baselines)[:, None]),
            -by_move,
            -np.cross(by_world, rays[:, None]),
            by_move,
            (by_focal + self.focal * slopes)[..., None],
        ]
        size = 6 * len(free)
        firsts = 6 * (np.c_[seen.frame, anchors] - free.start)
        columns = (firsts[..., None] + np.arange(6)).reshape(-1, 12)
        is_free = np.c_[(columns >= 0) & (columns < size), np.ones(len(columns), bool)]
        columns = np.c_[columns.clip(0, size), np.full(len(columns), size)].repeat(2, axis=0)
        values = np.concatenate(blocks, axis=2) * (weights[:, None] * is_free)[:, None]
        starts = 13 * np.arange(len(columns) + 1)
        return (
            (weights[:, None] * (seen.pixels - self.focal * slopes)).ravel(),
            sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(columns), size + 1)),
            (weights[:, None] * np.einsum("nij,nj->ni", by_world, baselines)).ravel(),
        )

    def _priors(self, free: range, first_focal: float | None) -> tuple[Array, Array]:
        """The weight of each unknown's prior, and the step that it wants."""
        own, weights, wanted = self.poses[free], np.full(6, 1e-3), np.zeros((len(free), 6))
        if self.given is not None:
            weights = GIVEN_PRIOR * np.repeat([1, np.median(self.expected)], 3)
            given = self.given[free]
            turns = Rotation.from_matrix(given[:, :3, :3] @ own[:, :3, :3].swapaxes(1, 2))
            wanted = np.c_[turns.as_rotvec(), (given - own)[:, :3, 3]]
        focal = (FOCAL_PRIOR, np.log(first_focal / self.focal)) if first_focal else (1e8, 0)
        return np.r_[np.tile(weights, len(free)), focal[0]], np.r_[wanted.ravel(), focal[1]]

    def _hold_still(self, matrix: Array, pull: Array, free: range, counts: Array) -> None:
        """`counts` is of each frame's sightings."""
        cost = (self.aside * self.focal * np.median(self.expected)) ** 2
        for number, frame in enumerate(free):
            ahead, here = self.poses[frame, :3, 2], slice(6 * number + 3, 6 * number + 6)
            stiffness = cost * (counts[frame] + 1) * (np.eye(3) - 0.99 * np.outer(ahead, ahead))
            force = stiffness @ (self.poses[frame] - self.poses[frame - 1])[:3, 3]
            matrix[here, here] += stiffness
            pull[here] -= force
            if number:
                before = slice(here.start - 6, here.stop - 6)
                matrix[before, before] += stiffness
                matrix[before, here] -= stiffness
                matrix[here, before] -= stiffness
                pull[before] += force

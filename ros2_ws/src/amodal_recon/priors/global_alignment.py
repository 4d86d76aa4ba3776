"""Joins point maps, each predicted in a frame and scale of its own, into cameras and depths."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.priors.overlap import check_joined
from amodal_recon.priors.views import View
from amodal_recon.recordings.photos import Photo

ROUNDS = 40
SAMPLES = 4000  # of each map, on which transforms are fitted


class PointMap(NamedTuple):
    points: Array  # (height, width, 3)
    weights: Array  # (height, width); 0 where nothing is known

    def samples(self, which: Array) -> "PointMap":
        return PointMap(
            self.points.reshape(-1, 3)[which].astype(float), self.weights.ravel()[which]
        )


Prediction = dict[int, PointMap]  # by photo, in the camera frame of the first


def cameras_and_depths(photos: Sequence[Photo], predictions: Sequence[Prediction]) -> list[View]:
    """Each photo must come first in some prediction."""
    own = {next(iter(each)): next(iter(each.values())) for each in predictions}
    if lost := [photo.name for i, photo in enumerate(photos) if (own[i].weights > 0).mean() < 0.01]:
        raise InputError(f"The point maps found nothing sure in {', '.join(lost)}: leave it out.")
    rng = np.random.default_rng(0)
    which = {i: rng.integers(own[i].weights.size, size=SAMPLES) for i in sorted(own)}
    sampled = [{i: each[i].samples(which[i]) for i in each} for each in predictions]
    sampled = [{i: one for i, one in each.items() if one.weights.any()} for each in sampled]
    pairs = [(min(each), i) for each in sampled for i in each if i != min(each)]
    check_joined([photo.name for photo in photos], pairs)
    kept = [number for number, each in enumerate(sampled) if each]
    moves = _align([sampled[number] for number in kept])
    views = []
    for i, photo in enumerate(photos):
        alike = [j for j, other in enumerate(photos) if other.lens == photo.lens]
        focal = _weiszfeld([(_centred(photos[j], own[j]), own[j]) for j in alike])
        maps = [
            (move, predictions[n][i])
            for move, n in zip(moves, kept, strict=True)
            if i in sampled[n]
        ]
        views.append(_view(photo, focal, _mean_map(maps), which[i]))
    return views


def similarity(source: Array, target: Array, weights: Array) -> Array:
    """The 4 x 4 scaled rigid motion that best takes (N, 3) points to others."""
    weights = weights / weights.sum()
    a, b = source - weights @ source, target - weights @ target
    u, _, vt = np.linalg.svd((b.T * weights) @ a)
    turn = u @ np.diag([1, 1, np.linalg.det(u @ vt)]) @ vt
    # The ratio of spreads, which unlike least squares does not shrink with noise.
    scale = np.sqrt((weights @ b**2).sum() / ((weights @ a**2).sum() + 1e-30))
    return poses.compose(scale * turn, weights @ target - scale * turn @ (weights @ source))


def _mean_map(maps: Sequence[tuple[Array, PointMap]]) -> PointMap:
    weights = np.array([each.weights + 1e-9 for _, each in maps])
    points = np.array([poses.transform(move, each.points) for move, each in maps])
    best = np.max([each.weights for _, each in maps], axis=0)
    return PointMap(np.einsum("k...,k...i->...i", weights / weights.sum(axis=0), points), best)


def _onto(prediction: Prediction, world: Prediction) -> Array:
    shared = [(*prediction[i], world[i].points) for i in prediction.keys() & world.keys()]
    source, weights, target = map(np.concatenate, zip(*shared, strict=True))
    return similarity(source, target, weights)


def _align(predictions: Sequence[Prediction]) -> list[Array]:
    """Minimises the weighted, unsquared distances to common points, by reweighted least squares.

    It starts from a spanning tree of the surest predictions, and the surest keeps its scale.
    """
    count = len(predictions)
    left = sorted(
        range(count), key=lambda n: -sum(m.weights.sum() for m in predictions[n].values())
    )
    surest, moves, world = left[0], [np.eye(4)] * count, dict(predictions[left[0]])
    while left:
        left.remove(n := next(n for n in left if predictions[n].keys() & world.keys()))
        moves[n] = _onto(predictions[n], world)
        world = {i: _mean_map([(moves[n], each)]) for i, each in predictions[n].items()} | world
    floor = 1e-3 * np.mean([each.points.std(axis=0) for each in world.values()])
    for _ in range(ROUNDS):
        robust = [
            {i: _reweighted(each, move, world[i], floor) for i, each in prediction.items()}
            for move, prediction in zip(moves, predictions, strict=True)
        ]
        world = {
            i: _mean_map([(moves[n], each[i]) for n, each in enumerate(robust) if i in each])
            for i in world
        }
        moves = [moves[n] if n == surest else _onto(each, world) for n, each in enumerate(robust)]
    return moves


def _reweighted(own: PointMap, move: Array, common: PointMap, floor: float) -> PointMap:
    apart = np.linalg.norm(poses.transform(move, own.points) - common.points, axis=1)
    return PointMap(own.points, own.weights * floor / (apart + floor))


def _centred(photo: Photo, found: PointMap) -> Array:
    """Where each pixel of a map is in its photo, from the middle and in long sides."""
    shape, whole = found.weights.shape, np.array(photo.rgb.shape[:2])
    shares = (np.moveaxis(np.indices(shape), 0, -1) + 0.5) / shape - 0.5
    return (shares * whole / whole.max())[..., ::-1]


def _weiszfeld(maps: Sequence[tuple[Array, PointMap]]) -> float:
    """The focal length, in long sides, with the least unsquared error of projection."""
    rows = np.concatenate([np.dstack([at, *each])[::4, ::4].reshape(-1, 6) for at, each in maps])
    rows = rows[rows[:, 4] > 0]
    pixels, rays, weights = rows[:, :2], rows[:, 2:4] / rows[:, 4:5], rows[:, 5]
    focal = 1.0
    for _ in range(ROUNDS):
        pulls = weights / (np.linalg.norm(pixels - focal * rays, axis=1) + 1e-6)
        focal = float((pulls @ (pixels * rays)).sum() / ((pulls @ rays**2).sum() + 1e-30))
    if not 0.1 < focal < 20:
        raise InputError("The point maps fit no pinhole camera: try --priors classical.")
    return focal


def _view(photo: Photo, focal: float, world: PointMap, which: Array) -> View:
    height, width = photo.rgb.shape[:2]
    points, weights = world.samples(which)
    rays = _centred(photo, world).reshape(-1, 2)[which] / focal
    sure = weights >= np.median(weights[weights > 0])
    found, turn, shift, _ = cv2.solvePnPRansac(
        points[sure], rays[sure], np.eye(3), None, reprojectionError=0.01, flags=cv2.SOLVEPNP_SQPNP
    )
    if not found:
        raise InputError(f"No camera fits the point map of {photo.name}: leave it out.")
    view = poses.compose(cv2.Rodrigues(turn)[0], shift.ravel())
    depth = poses.transform(view, world.points)[..., 2].astype(np.float32)
    confidence = (world.weights / world.weights.max() * (depth > 0)).astype(np.float32)
    depth = cv2.resize(np.maximum(depth, 0.01 * np.median(np.abs(depth))), (width, height))
    focal *= max(width, height)
    camera = Camera(width, height, focal, focal, (width - 1) / 2, (height - 1) / 2)
    confidence = cv2.resize(confidence, (width, height))
    return View(photo.name, photo.rgb, camera, poses.invert(view), depth, confidence)

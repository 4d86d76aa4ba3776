"""Refuses sets of photos that cannot give a scene."""

from collections.abc import Sequence
from itertools import permutations

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.priors.views import View, compare, sampled

LEAST_PARALLAX_DEG = 0.8
LEAST_SHARE = 0.02  # of a view, that another must show too
LEAST_LIKENESS = 0.6  # the correlation of the two there


def only_turned(names: Sequence[str]) -> InputError:
    return InputError(
        f"{', '.join(names)} were all taken from about one spot, which tells nothing of depth: "
        "step sideways between photos."
    )


def check_joined(names: Sequence[str], pairs: Sequence[tuple[int, int]]) -> None:
    links = np.zeros((len(names), len(names)), bool)
    for pair in pairs:
        links[pair] = True
    groups = connected_components(links, directed=False)[1]
    is_main = groups == np.bincount(groups).argmax()
    if not pairs or not is_main.all():
        apart, rest = (", ".join(np.array(names)[side]) for side in (~is_main, is_main))
        raise InputError(
            f"No overlap was found between {apart} and {rest}: each photo must share about half "
            "of its view with another, and show some texture."
        )


def check_geometry(views: Sequence[View]) -> None:
    """Whatever found their depths, the views must look alike through them, and from two sides."""
    small = [view.reduced(max(view.camera.shape) / 128) for view in views]
    greys = [cv2.cvtColor(view.rgb, cv2.COLOR_RGB2GRAY).astype(np.float32) for view in small]
    details = [grey - cv2.GaussianBlur(grey, (0, 0), 4) for grey in greys]
    pairs, widest_deg = [], 0.0
    for i, j in permutations(range(len(views)), 2):
        view, other = small[i], small[j]
        found = compare(view, other)
        shared = found.agrees(0.05) & (view.confidence > 0)
        ours, theirs = details[i][shared], sampled(details[j], found.at, cv2.INTER_LINEAR)[shared]
        is_alike = ours @ theirs > LEAST_LIKENESS * np.linalg.norm(ours) * np.linalg.norm(theirs)
        if shared.mean() > LEAST_SHARE and is_alike:
            pairs.append((i, j))
            points = poses.transform(view.pose, view.points()[shared])
            a, b = points - view.position, points - other.position
            angles = np.arctan2(np.linalg.norm(np.cross(a, b), axis=1), np.sum(a * b, axis=1))
            widest_deg = max(widest_deg, np.degrees(np.quantile(angles, 0.75)))
    names = [view.name for view in views]
    check_joined(names, pairs)
    if widest_deg < LEAST_PARALLAX_DEG:
        raise only_turned(names)

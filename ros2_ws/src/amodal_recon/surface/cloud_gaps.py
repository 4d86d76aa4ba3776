"""Oriented samples of the surface through a dense cloud with no known sensor. Units are cells."""

import numpy as np

from amodal_recon.jit import Array
from amodal_recon.surface.neighbourhoods import (
    CHUNK,
    estimate_normals,
    orient,
    repeated,
    some_of,
    thinned,
    tree_of,
)

LONGEST = 8  # gap that is bridged
STEP = 0.7
MOST_GUIDES = 200_000  # points that are oriented together; the rest follow the nearest


def fill_gaps(points: Array, threads: int) -> Array:
    """(N, 6) points and normals: the cloud's own, and more on the way to neighbours in a plane."""
    points = points[tree_of(points).indices]  # so that each chunk is of one place
    normals, near = estimate_normals(points, None, threads)
    guides = some_of(np.arange(len(points)), MOST_GUIDES)
    tree, signed = tree_of(points[guides]), normals[guides]
    orient(points[guides], signed, tree.query(points[guides], range(2, 10), workers=threads)[1])
    agree = np.einsum("ij,ij->i", normals, signed[tree.query(points, workers=threads)[1]]) >= 0
    normals[~agree] *= -1
    samples = np.c_[points, normals]
    parts = []
    for start in range(0, len(points), CHUNK):
        a = samples[start : start + CHUNK].repeat(near.shape[1], axis=0)
        b = samples[near[start : start + CHUNK].ravel()]
        steps = b[:, :3] - a[:, :3]
        lengths = np.linalg.norm(steps, axis=1)
        rises = [np.abs(np.einsum("ij,ij->i", steps, end[:, 3:])) for end in (a, b)]
        agree = np.einsum("ij,ij->i", a[:, 3:], b[:, 3:]) > 0.5
        linked = agree & (np.maximum(*rises) < 0.4 * lengths) & (lengths < LONGEST)
        counts = np.where(linked, lengths // (1.5 * STEP), 0).astype(int)
        link, numbers = repeated(counts)
        shares = (numbers + 1) / (counts[link] + 1)
        between = a[link] + shares[:, None] * (b[link] - a[link])
        parts.append(thinned(np.r_[samples[start : start + CHUNK], between], STEP))
    samples = np.concatenate(parts)
    samples[:, 3:] /= np.linalg.norm(samples[:, 3:], axis=1, keepdims=True) + 1e-12
    return samples

"""Oriented samples of the surface through a dense cloud with no known sensor. Units are cells."""

import numpy as np

from amodal_recon.jit import Array
from amodal_recon.surface.neighbourhoods import CHUNK, estimate_normals, orient, repeated, thinned

LONGEST = 8  # gap that is bridged
STEP = 0.7


def fill_gaps(points: Array, threads: int) -> Array:
    """(N, 6) points and normals: the cloud's own, and more on the way to neighbours in a plane."""
    normals, near = estimate_normals(points, None, threads)
    orient(points, normals, near)
    samples = np.c_[points, normals]
    parts = [samples]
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
        parts.append(a[link] + shares[:, None] * (b[link] - a[link]))
    samples = thinned(np.concatenate(parts), STEP)
    samples[:, 3:] /= np.linalg.norm(samples[:, 3:], axis=1, keepdims=True) + 1e-12
    return samples

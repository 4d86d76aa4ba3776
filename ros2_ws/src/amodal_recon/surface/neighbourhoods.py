"""What a point's neighbours say: spacing, flatness, normals and noise."""

import math

import numpy as np
from scipy import sparse
from scipy.spatial import cKDTree

from amodal_recon.errors import InputError
from amodal_recon.geometry.cells import number_cells
from amodal_recon.jit import Array

PROBES = 2000
NEIGHBOURS = 14
CHUNK = 20_000  # points whose neighbours are in memory at once
THINNED_AT_ONCE = 1_000_000
MOST_SAMPLES = 8_000_000  # of a scene


def tree_of(points: Array) -> cKDTree:
    return cKDTree(points, leafsize=24, balanced_tree=False, compact_nodes=False)


def some_of(points: Array, count: int) -> Array:
    """At most so many, at random but the same each time."""
    if len(points) <= count:
        return points
    return points[np.sort(np.random.default_rng(0).choice(len(points), count, replace=False))]


def check_size(samples: int) -> None:
    if samples > MOST_SAMPLES:
        raise InputError(f"The surface needs over {MOST_SAMPLES:,} samples: raise --cell-size.")


def repeated(counts: Array) -> tuple[Array, Array]:
    """Each index so many times, and beside it 0, 1, 2 and so on."""
    which = np.arange(len(counts)).repeat(counts)
    return which, np.arange(len(which)) - (counts.cumsum() - counts)[which]


def thinned(rows: Array, cell: float) -> Array:
    """The mean of the rows in each cell, which their first three columns place."""
    if len(rows) > THINNED_AT_ONCE:
        parts = np.array_split(rows, -(-len(rows) // THINNED_AT_ONCE))
        rows = np.concatenate([thinned(part, cell) for part in parts])
    numbers = number_cells(np.floor(rows[:, :3] / cell))[1]
    sums = np.column_stack([np.bincount(numbers, column) for column in rows.T])
    return sums / np.bincount(numbers)[:, None]


def _scatter(neighbours: Array) -> Array:
    offsets = neighbours - neighbours.mean(axis=1, keepdims=True)
    return offsets.swapaxes(1, 2) @ offsets / neighbours.shape[1]


def spacing_and_extents(points: Array) -> tuple[float, Array]:
    """The side of the area that each point has to itself; and, for some neighbourhoods, their
    (N, 2) thickness and width as shares of their length."""
    distances, near = tree_of(points).query(some_of(points, PROBES), NEIGHBOURS)
    extents = np.sqrt(np.abs(np.linalg.eigvalsh(_scatter(points[near]))))
    spacing = float(np.median(distances[:, 8])) * math.sqrt(math.pi / 8)
    return spacing, extents[:, :2] / extents[:, 2:]


def is_one_layer(points: Array) -> bool:
    """Whether, seen across their thinnest side, hardly any points lie behind others."""
    flat = points @ np.linalg.eigh(_scatter(points[None])[0])[1][:, 1:]
    near = tree_of(flat).query(some_of(flat, PROBES), NEIGHBOURS)[1]
    extents = np.abs(np.linalg.eigvalsh(_scatter(points[near])))
    return bool(np.quantile(extents[:, 0] / (extents[:, 1] + 1e-300), 0.98) < 0.3**2)


def estimate_normals(points: Array, hints: Array | None, threads: int) -> tuple[Array, Array]:
    """Unit normals, and each point's neighbours. `hints` settle signs, and the normals of lines."""
    tree, normals = tree_of(points), np.empty_like(points)
    near = np.empty((len(points), min(NEIGHBOURS, len(points))), np.int32)
    for start in range(0, len(points), CHUNK):
        part = slice(start, start + CHUNK)
        near[part] = tree.query(points[part], near.shape[1], workers=threads)[1]
        scatter = _scatter(points[near[part]])
        if hints is not None:
            size = scatter.trace(axis1=1, axis2=2)[:, None, None]
            scatter -= 0.1 * size * hints[part, :, None] * hints[part, None, :]
        normals[part] = np.linalg.eigh(scatter)[1][:, :, 0]
    if hints is not None:
        normals[np.einsum("ij,ij->i", normals, hints) < 0] *= -1
    return normals, near


def orient(points: Array, normals: Array, ends: Array) -> None:
    """Turn normals to agree along the flattest paths (Hoppe et al., 1992). Each piece then
    faces outward if it encloses something, and else up. `ends` are each point's neighbours."""
    count, doubt = len(points), np.empty(ends.shape, np.float32)
    for k, end in enumerate(ends.T):
        step = points[end] - points
        rise = np.abs(np.einsum("ij,ij->i", step, normals)) / np.linalg.norm(step, axis=1)
        doubt[:, k] = 1.001 - np.abs(np.einsum("ij,ij->i", normals, normals[end])) + rise
    starts = np.arange(count + 1) * ends.shape[1]
    graph = sparse.csr_matrix((doubt.ravel(), ends.ravel(), starts), (count, count))
    a, b = sparse.csgraph.minimum_spanning_tree(graph).nonzero()
    # Each point as it is and turned over: the tree falls into two copies, and one is taken.
    opposed = np.einsum("ij,ij->i", normals[a], normals[b]) < 0
    links = np.r_[a, a + count], np.r_[b + count * opposed, b + count * ~opposed]
    graph = sparse.csr_matrix((np.ones(2 * len(a), bool), links), (2 * count, 2 * count))
    copies = sparse.csgraph.connected_components(graph, directed=False)[1].reshape(2, count)
    normals[copies[0] > copies[1]] *= -1
    pieces = copies.min(axis=0)
    centres = np.column_stack([np.bincount(pieces, column) for column in points.T])
    outward = points - centres[pieces] / np.bincount(pieces)[pieces, None]
    outward /= np.linalg.norm(outward, axis=1, keepdims=True) + 1e-12
    votes = np.bincount(pieces, np.einsum("ij,ij->i", normals, outward) + 2 * normals[:, 2])
    normals[votes[pieces] < 0] *= -1


def denoised(points: Array, noise: float, neighbours: int) -> Array:
    """Each point drawn to its neighbours' middle, along the axes on which noise explains their
    spread: a local Wiener filter."""
    distances, near = tree_of(points).query(points, min(neighbours, len(points)))
    weights = np.exp(-2 * (distances / distances[:, -1:]) ** 2)[..., None]
    weights /= weights.sum(axis=1, keepdims=True)
    middles = (weights * points[near]).sum(axis=1)
    offsets = points[near] - middles[:, None]
    variances, axes = np.linalg.eigh((weights * offsets).swapaxes(1, 2) @ offsets)
    shares = noise**2 / np.maximum(variances, noise**2)
    return points - np.einsum("nij,nj,nkj,nk->ni", axes, shares, axes, points - middles)

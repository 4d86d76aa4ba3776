"""An open surface of any size: overlapping tiles, blended into one field. Units are cells."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from amodal_recon.geometry.cells import number_cells
from amodal_recon.jit import Array
from amodal_recon.settings import FitSettings
from amodal_recon.surface.contours import Triangles, welded, zero_set
from amodal_recon.surface.lattice import Tile
from amodal_recon.surface.neighbourhoods import tree_of

SIDE, OVERLAP = 64, 3  # of a tile, and how far it reaches into each neighbour
REACH = 0.75  # the surface ends this far from the last sample
PINHOLE = 1.3  # a hole with no place further than this from a sample is closed
Corner = tuple[int, int, int]


def fit_scene(
    points: Array, normals: Array, settings: FitSettings, progress: Callable[[int, int], None]
) -> Triangles:
    """`normals` face the side that was seen."""
    tiles, cells, sums = _by_tile(points, OVERLAP, OVERLAP), [], []
    for done, (corner, rows) in enumerate(tiles.items(), 1):
        nodes = Tile(points[rows], normals[rows]).fit(settings)
        inside = np.minimum(nodes.cells - corner, np.add(corner, SIDE) - nodes.cells)
        weights = (0.5 + inside / (2 * OVERLAP - 2)).clip(0, 1).prod(axis=1)
        cells.append(nodes.cells[weights > 0])
        sums.append(np.c_[weights * nodes.values, weights][weights > 0].astype(np.float32))
        progress(done, len(tiles))
    every = np.concatenate(cells)
    _, numbers, firsts = number_cells(every)
    totals, weights = (np.bincount(numbers, column) for column in np.concatenate(sums).T)
    every, values, parts = every[firsts], totals / weights, []
    for corner, rows in _by_tile(every, 0, 1).items():
        low = every[rows].min(axis=0)
        dense = np.full(np.maximum(np.ptp(every[rows], axis=0) + 1, 2), np.nan, np.float32)
        dense[tuple((every[rows] - low).T)] = values[rows]
        vertices, faces = zero_set(dense)
        if corner in tiles:
            parts.append(Triangles(vertices + low, faces))
    return _trimmed(welded(parts), points)


def _by_tile(points: Array, before: int, after: int) -> dict[Corner, Array]:
    """Each tile's lowest corner, and the rows in it or within so many cells of it."""
    first, last = ((points - after) // SIDE).astype(int), ((points + before) // SIDE).astype(int)
    members, places = [], []
    for step in np.ndindex(2, 2, 2):
        members.append(np.flatnonzero((last - first >= step).all(axis=1)))
        places.append(first[members[-1]] + step)
    rows, tiles = np.concatenate(members), np.concatenate(places)
    _, numbers, firsts = number_cells(tiles)
    groups = np.split(rows[np.argsort(numbers, kind="stable")], np.cumsum(np.bincount(numbers)))
    corners = [(x, y, z) for x, y, z in (SIDE * tiles[firsts]).tolist()]
    return dict(zip(corners, groups, strict=False))


def _trimmed(mesh: Triangles, points: Array) -> Triangles:
    """Only the faces near a sample, and those in pinholes. Corners that stick out slide back, for
    a smooth edge."""
    tree = tree_of(points)
    distances = tree.query(mesh.vertices, distance_upper_bound=PINHOLE)[0]
    is_far, edges = distances >= REACH, mesh.edges()
    edges = edges[is_far[edges].all(axis=1)]
    graph = sparse.csr_matrix((np.ones(len(edges), bool), edges.T), (len(is_far),) * 2)
    patches = sparse.csgraph.connected_components(graph, directed=False)[1]
    is_beyond = np.bincount(patches, distances == np.inf)[patches] > 0
    mesh = mesh.only(~is_beyond[mesh.faces].all(axis=1))
    rim = mesh.rim()
    distances, nearest = tree.query(mesh.vertices[rim])
    back, normals = points[nearest] - mesh.vertices[rim], mesh.vertex_normals()[rim]
    back -= normals * np.einsum("ij,ij->i", back, normals)[:, None]
    mesh.vertices[rim] += back * (1 - REACH / np.maximum(distances, REACH))[:, None]
    return mesh

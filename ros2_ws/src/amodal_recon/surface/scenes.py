"""An open surface of any size: overlapping tiles, blended into one field. Units are cells."""

from collections.abc import Callable
from itertools import count, product

import numpy as np
from scipy import sparse

from amodal_recon.accelerator import side_by_side
from amodal_recon.geometry.cells import number_cells
from amodal_recon.jit import Array, default_threads, for_each, kernel
from amodal_recon.settings import FitSettings
from amodal_recon.surface.contours import Triangles, zero_set
from amodal_recon.surface.fitter import Diverged
from amodal_recon.surface.lattice import Tile
from amodal_recon.surface.neighbourhoods import tree_of

SIDE, OVERLAP = 64, 3  # of a tile, and how far it reaches into each neighbour
REACH = 0.75  # the surface ends this far from the last sample
PINHOLE = 1.3  # a hole with no place further than this from a sample is closed
Corner = tuple[int, int, int]
Fields = dict[Corner, tuple[Array, Array]]  # each tile's nodes, from its corner, and their values


def fit_scene(
    points: Array, normals: Array, settings: FitSettings, progress: Callable[[int, int], None]
) -> tuple[Triangles, int]:
    """`normals` face the side that was seen. Also returns how many tiles diverged."""
    tiles, done, threads = _by_tile(points), count(1), settings.threads or default_threads()

    def fit_tile(corner: Corner) -> tuple[Array, Array] | None:
        progress(next(done), 2 * len(tiles))
        rows = tiles[corner]
        try:
            nodes = Tile(points[rows], normals[rows], seed=settings.seed).fit(settings)
        except Diverged:
            return None
        return (nodes.cells - corner).astype(np.int8), nodes.values

    def mesh_tile(corner: Corner) -> tuple[Triangles, Array]:
        progress(next(done), 2 * len(tiles))
        return _mesh(corner, fields, points[tiles[corner]])

    fits = side_by_side(fit_tile, list(tiles), threads)
    fields = {corner: fit for corner, fit in zip(tiles, fits, strict=True) if fit}
    if not fields:
        raise Diverged
    parts, names = zip(*for_each(mesh_tile, list(fields), threads), strict=True)
    starts = np.cumsum([0, *map(len, names)], dtype=np.int32)
    _, numbers, firsts = number_cells(np.concatenate(names))
    faces = [numbers[part.faces + start] for part, start in zip(parts, starts, strict=False)]
    vertices = np.concatenate([part.vertices for part in parts])[firsts]
    return Triangles(vertices, np.concatenate(faces)), len(tiles) - len(fields)


def _by_tile(points: Array) -> dict[Corner, Array]:
    """Each tile's lowest corner, and the rows in it or in its overlap."""
    first, last = (((points + shift) // SIDE).astype(np.int32) for shift in (-OVERLAP, OVERLAP))
    members, places = [], []
    for step in np.ndindex(2, 2, 2):
        members.append(np.flatnonzero((last - first >= step).all(axis=1)).astype(np.int32))
        places.append(first[members[-1]] + np.array(step, np.int32))
    rows, tiles = np.concatenate(members), np.concatenate(places)
    order = np.lexsort(tiles.T)
    starts = np.flatnonzero(np.diff(tiles[order], axis=0).any(axis=1)) + 1
    corners = [(x, y, z) for x, y, z in (SIDE * tiles[order[np.r_[0, starts]]]).tolist()]
    return dict(zip(corners, np.split(rows[order], starts), strict=True))


def _blended(corner: Corner, fields: Fields, low: Array, shape: Array) -> Array:
    """The field in a box, which starts at `low` from a tile's corner; NaN far from samples."""
    sums = np.zeros((2, *shape), np.float32)
    for shift in product((-SIDE, 0, SIDE), repeat=3):
        x, y, z = np.add(corner, shift).tolist()
        if (x, y, z) in fields:
            _add_weighted(*fields[x, y, z], SIDE, (shift - low).astype(np.int64), sums)
    with np.errstate(invalid="ignore"):
        return sums[0] / sums[1]


@kernel
def _add_weighted(cells: Array, values: Array, side: int, offset: Array, sums: Array) -> None:
    """A tile's say fades out across its overlap."""
    for i in range(len(cells)):
        weight = 1.0
        for axis in range(3):
            inward = min(cells[i, axis], side - cells[i, axis])
            weight *= min(max(0.5 + inward / (2 * OVERLAP - 2), 0.0), 1.0)
            weight *= 0 <= cells[i, axis] + offset[axis] < sums.shape[1 + axis]
        if weight:
            x, y, z = cells[i, 0] + offset[0], cells[i, 1] + offset[1], cells[i, 2] + offset[2]
            sums[0, x, y, z] += weight * values[i]
            sums[1, x, y, z] += weight


def _mesh(corner: Corner, fields: Fields, points: Array) -> tuple[Triangles, Array]:
    """One tile's faces; and for each vertex, a name that the next tile gives it too."""
    cells = fields[corner][0].astype(int)
    low, high = np.clip([cells.min(axis=0), cells.max(axis=0)], -OVERLAP, SIDE + OVERLAP)
    vertices, faces = zero_set(_blended(corner, fields, low, np.maximum(high - low + 1, 2)))
    mesh, tree = Triangles(vertices + low, faces), tree_of(points - corner)
    mesh = _near_samples(mesh, tree.query(mesh.vertices, distance_upper_bound=PINHOLE)[0])
    places, rim = mesh.vertices.copy(), mesh.rim()
    # Corners that stick out slide back along the surface, for a smooth edge.
    distances, nearest = tree.query(places[rim])
    back, normals = tree.data[nearest] - places[rim], mesh.vertex_normals()[rim]
    back -= normals * np.einsum("ij,ij->i", back, normals)[:, None]
    places[rim] += back * (1 - REACH / np.maximum(distances, REACH))[:, None]
    own = np.all(mesh.vertices[mesh.faces].mean(axis=1) // SIDE == 0, axis=1)
    edges = mesh.only(own).vertices + corner
    names = (np.floor(edges) + np.ceil(edges)).astype(np.int32)
    return Triangles(places + corner, mesh.faces).only(own), names


def _near_samples(mesh: Triangles, distances: Array) -> Triangles:
    """The faces with a corner in reach of a sample, or in a pinhole."""
    is_far, edges = distances >= REACH, mesh.edges()
    edges = edges[is_far[edges].all(axis=1)]
    graph = sparse.csr_matrix((np.ones(len(edges), bool), edges.T), (len(is_far),) * 2)
    patches = sparse.csgraph.connected_components(graph, directed=False)[1]
    is_beyond = np.bincount(patches, distances == np.inf)[patches] > 0
    return mesh.only(~is_beyond[mesh.faces].all(axis=1))

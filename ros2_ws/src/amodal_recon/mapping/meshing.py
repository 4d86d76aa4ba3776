"""The map's mesh, kept in chunks that are rebuilt only when their surfaces change."""

from functools import partial

import numpy as np

from amodal_recon.geometry.cells import find_or_add, new_table, number_cells
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.geometry.vectors import add, put, row, scale
from amodal_recon.jit import Array, default_threads, for_each, kernel, spread
from amodal_recon.mapping.surface_nets import (
    APRON,
    CHUNK,
    CHUNK_BLOCKS,
    SPAN,
    Chunk,
    coordinates,
    mesh_chunk,
)
from amodal_recon.mapping.volume import Volume

MESHED_PROBABILITY = 0.35  # less likely guesses only raise `risk`
Cell = tuple[int, int, int]
# By place: a chunk's last voxels hold vertices of the next chunk's quads too.
_SHARED = ((np.indices((SPAN,) * 3) - APRON) % CHUNK == CHUNK - 1).any(axis=0).ravel()


def changed_chunks(volume: Volume, revision: int) -> list[Cell]:
    """The chunks whose surfaces changed after a revision, the largest first."""
    changed = volume.blocks.cells[volume.blocks_since(revision, volume.blocks.changed)]
    # A block at a chunk's side reaches into the next chunk.
    corners = np.array(list(np.ndindex(2, 2, 2)), np.int32) * 2 - 1
    reached = ((changed[:, None] + corners) // CHUNK_BLOCKS).reshape(-1, 3)
    _, numbers, firsts = number_cells(reached)
    largest_first = firsts[np.argsort(-np.bincount(numbers), kind="stable")]
    return [(x, y, z) for x, y, z in reached[largest_first].tolist()]


class Mesher:
    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads or default_threads()
        self._volume: Volume | None = None
        self._revision = 0
        self._chunks: dict[Cell, Chunk | None] = {}

    def update(self, volume: Volume) -> list[Cell]:
        """Bring the chunks up to date, and return those that were rebuilt."""
        if volume is not self._volume:
            self._volume, self._revision, self._chunks = volume, 0, {}
        blocks, cells = volume.blocks, changed_chunks(volume, self._revision)
        self._revision = volume.revision
        work = partial(mesh_chunk, blocks, least_probability=MESHED_PROBABILITY)
        threads = max(min(self._threads, len(cells) // 4), 1)
        self._chunks.update(zip(cells, for_each(work, cells, threads), strict=True))
        return cells

    def mesh(self, volume: Volume) -> Mesh:
        """The whole mesh, up to date, with the chunks welded together."""
        self.update(volume)
        chunks = [chunk for _, chunk in sorted(self._chunks.items()) if chunk]
        starts = np.cumsum([0, *(len(chunk.places) for chunk in chunks)])
        first_faces = np.cumsum([0, *(2 * len(chunk.quads) for chunk in chunks)])
        table = new_table(sum(int(np.count_nonzero(_SHARED.take(c.places))) for c in chunks))
        numbers, counts = np.empty(starts[-1], np.int32), [0]
        for chunk, start in zip(chunks, starts, strict=False):
            counts.append(_number(chunk, table, counts[-1], numbers[start:]))
        vertices_m, looks = np.empty((counts[-1], 3)), np.empty(counts[-1], np.int32)
        faces = np.empty((first_faces[-1], 3), np.int32)

        def write(first: int, stop: int) -> None:
            for i in range(first, stop):
                out = vertices_m, looks, faces[first_faces[i] :]
                _write(chunks[i], volume.voxel_m, numbers[starts[i] :], counts[i], *out)

        spread(write, len(chunks), self._threads, 16)
        channels = looks.view(np.uint8).reshape(-1, 4)
        return Mesh(vertices_m, faces, channels[:, :3], channels[:, 3])


@kernel
def _number(chunk: Chunk, table: Array, count: int, numbers: Array) -> int:
    """Number a chunk's vertices in a mesh that has `count`, and return the new count."""
    for i in range(len(chunk.places)):
        numbers[i] = count
        if _SHARED[chunk.places[i]]:
            numbers[i] = find_or_add(table, add(chunk.corner, coordinates(chunk.places[i])), count)
        count += numbers[i] == count
    return count


@kernel
def _write(
    chunk: Chunk,
    voxel_m: float,
    numbers: Array,
    first: int,
    vertices_m: Array,
    looks: Array,
    faces: Array,
) -> None:
    for i in range(len(chunk.places)):
        if numbers[i] >= first:  # the others are an earlier chunk's
            point = add(chunk.corner, row(chunk.points, i, 0))
            put(vertices_m, numbers[i], 0, scale(point, voxel_m))
            looks[numbers[i]] = chunk.looks[i]
    quads = chunk.quads
    for i in range(len(quads)):
        a, c = numbers[quads[i, 0]], numbers[quads[i, 2]]
        put(faces, 2 * i, 0, (a, numbers[quads[i, 1]], c))
        put(faces, 2 * i + 1, 0, (a, c, numbers[quads[i, 3]]))

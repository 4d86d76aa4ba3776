"""The map's mesh, kept in chunks that are rebuilt only when their surfaces change."""

import numpy as np

from amodal_recon.geometry.cells import find_or_add, new_table, number_cells
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.geometry.vectors import add, put, row, scale
from amodal_recon.jit import Array, Vector, default_threads, inline, kernel, spread
from amodal_recon.mapping.surface_nets import CHUNK, CHUNK_BLOCKS, Chunk, coordinates, mesh_chunk
from amodal_recon.mapping.volume import Volume

MESHED_PROBABILITY = 0.35  # less likely guesses only raise `risk`
Cell = tuple[int, int, int]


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
        blocks, count = volume.blocks, volume.block_count
        changed = blocks.cells[:count][blocks.changed[:count] > self._revision]
        self._revision = volume.revision
        # A block at a chunk's side reaches into the next chunk.
        corners = np.array(list(np.ndindex(2, 2, 2)), np.int32) * 2 - 1
        reached = ((changed[:, None] + corners) // CHUNK_BLOCKS).reshape(-1, 3)
        cells = [(x, y, z) for x, y, z in reached[number_cells(reached)[2]].tolist()]
        waiting = iter(cells)

        def work(_start: int, _stop: int) -> None:
            for cell in waiting:  # shared, so that no thread is left with all the large chunks
                self._chunks[cell] = mesh_chunk(blocks, cell, MESHED_PROBABILITY)

        spread(work, len(cells), self._threads, 4)
        return cells

    def mesh(self, volume: Volume) -> Mesh:
        """The whole mesh, up to date, with the chunks welded together."""
        self.update(volume)
        chunks = [chunk for _, chunk in sorted(self._chunks.items()) if chunk]
        most = sum(len(chunk.points) for chunk in chunks)
        vertices_m, looks = np.empty((most, 3)), np.empty(most, np.int32)
        faces = np.empty((sum(2 * len(chunk.quads) for chunk in chunks), 3), np.int32)
        table = new_table(sum(_count_shared(chunk) for chunk in chunks))
        numbers, count, start = np.empty((CHUNK + 1) ** 3, np.int32), 0, 0
        for chunk in chunks:
            part, start = faces[start:], start + 2 * len(chunk.quads)
            count = _weld(chunk, volume.voxel_m, table, numbers, count, vertices_m, looks, part)
        channels = looks[:count].view(np.uint8).reshape(-1, 4)
        return Mesh(vertices_m[:count], faces, channels[:, :3], channels[:, 3])


@inline
def _is_shared(voxel: Vector) -> bool:
    """A chunk's last voxels hold vertices of the next chunk's quads too."""
    last = CHUNK - 1
    return (voxel[0] & last == last) | (voxel[1] & last == last) | (voxel[2] & last == last)


@kernel
def _count_shared(chunk: Chunk) -> int:
    count = 0
    for place in chunk.places:
        count += _is_shared(add(chunk.corner, coordinates(place)))
    return count


@kernel
def _weld(
    chunk: Chunk,
    voxel_m: float,
    table: Array,
    numbers: Array,
    count: int,
    vertices_m: Array,
    looks: Array,
    faces: Array,
) -> int:
    """Append a chunk to a mesh of `count` vertices, and return the new count."""
    for i in range(len(chunk.places)):
        voxel = add(chunk.corner, coordinates(chunk.places[i]))
        numbers[i] = find_or_add(table, voxel, count) if _is_shared(voxel) else count
        if numbers[i] == count:
            put(vertices_m, count, 0, scale(add(chunk.corner, row(chunk.points, i, 0)), voxel_m))
            looks[count] = chunk.looks[i]
            count += 1
    quads = chunk.quads
    for i in range(len(quads)):
        first, third = numbers[quads[i, 0]], numbers[quads[i, 2]]
        put(faces, 2 * i, 0, (first, numbers[quads[i, 1]], third))
        put(faces, 2 * i + 1, 0, (first, third, numbers[quads[i, 3]]))
    return count

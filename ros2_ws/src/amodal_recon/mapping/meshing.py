"""The map's mesh, kept in chunks that are rebuilt only when their surfaces change."""

import numpy as np

from amodal_recon.geometry.cells import number_cells
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.jit import Array, default_threads, spread
from amodal_recon.mapping.surface_nets import CHUNK_BLOCKS, mesh_chunk, new_scratch
from amodal_recon.mapping.volume import Volume

MESHED_PROBABILITY = 0.35  # less likely guesses only raise `risk`
Cell = tuple[int, int, int]


class Mesher:
    def __init__(self, threads: int | None = None) -> None:
        self._threads = threads or default_threads()
        self._volume: Volume | None = None
        self._revision = 0
        self._chunks: dict[Cell, tuple[Array, Array, Array]] = {}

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
            scratch = new_scratch()
            for cell in waiting:  # shared, so that no thread is left with all the large chunks
                self._chunks[cell] = mesh_chunk(blocks, cell, MESHED_PROBABILITY, scratch)

        spread(work, len(cells), self._threads, 4)
        return cells

    def mesh(self, volume: Volume) -> Mesh:
        """The whole mesh, up to date, with the chunks welded together."""
        self.update(volume)
        empty = np.empty((0, 3)), np.empty((0, 4), np.int32), np.empty((0, 3), np.int32)
        chunks = [empty, *(self._chunks[cell] for cell in sorted(self._chunks))]
        points, facts = (np.concatenate([chunk[part] for chunk in chunks]) for part in (0, 1))
        _, numbers, firsts = number_cells(facts[:, :3])
        starts = np.cumsum([0, *(len(chunk[0]) for chunk in chunks)])
        faces = [numbers[i:].take(chunk[2]) for i, chunk in zip(starts, chunks, strict=False)]
        looks = facts[:, 3].take(firsts).view(np.uint8).reshape(-1, 4)
        vertices_m = points.take(firsts, axis=0) * volume.voxel_m
        return Mesh(vertices_m, np.concatenate(faces), looks[:, :3], looks[:, 3])

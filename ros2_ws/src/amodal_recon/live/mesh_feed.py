"""The mesh for a viewer: changed chunks, a few at a time, and all of them for a newcomer."""

import itertools
import math
import time
from typing import NamedTuple

import numpy as np

from amodal_recon.geometry.boxes import Box
from amodal_recon.jit import Array
from amodal_recon.live.live_map import Epoch
from amodal_recon.mapping.meshing import MESHED_PROBABILITY, Cell, changed_chunks
from amodal_recon.mapping.surface_nets import CHUNK, CHUNK_BLOCKS, mesh_chunk
from amodal_recon.mapping.volume import State

PERIOD_S = 1.0  # between looks for changes
BATCH_EVERY_S, BATCH_S, BATCH_TRIANGLES = 0.05, 0.008, 8000  # about 12 MB a second at most
_TRIANGLES = [0, 1, 2, 0, 2, 3]


class Part(NamedTuple):
    """One source's triangles in one chunk."""

    source: State
    number: int
    corner_m: tuple[float, ...]
    corners_m: Array  # (3 T, 3) float64 from `corner_m`; none for a part that is gone


class Batch(NamedTuple):
    frame: str
    starts_over: bool  # all that was sent before is gone
    parts: list[Part]


class MeshFeed:
    def __init__(self) -> None:
        self._epoch, self._box, self._revision = "", Box(), 0
        self._looked_s = self._sent_s = -math.inf
        self._waiting: dict[Cell, None] = {}
        self._shown: dict[Cell, dict[State, int]] = {}
        self._numbers = itertools.count()
        self._resend = False

    def resend(self) -> None:
        """Any thread may call this."""
        self._resend = True

    def due(self, epoch: Epoch, now_s: float) -> Batch | None:
        """To be called only while someone listens."""
        if now_s - self._sent_s < BATCH_EVERY_S:
            return None
        starts_over = epoch.name != self._epoch
        if starts_over:
            self._epoch, self._waiting, self._shown = epoch.name, {}, {}
        if starts_over or self._resend:
            self._resend, self._revision, self._looked_s = False, 0, -math.inf
        if now_s - self._looked_s >= PERIOD_S:
            self._looked_s = now_s
            self._look(epoch)
        parts: list[Part] = []
        corners, stop_s = 0, time.perf_counter() + BATCH_S
        while self._waiting and corners < 3 * BATCH_TRIANGLES and time.perf_counter() < stop_s:
            del self._waiting[cell := next(iter(self._waiting))]
            parts += (built := self._build(epoch, cell))
            corners += sum(len(part.corners_m) for part in built)
        self._sent_s = now_s
        return Batch(epoch.volume.frame, starts_over, parts) if parts or starts_over else None

    def _look(self, epoch: Epoch) -> None:
        volume, box = epoch.volume, epoch.keeper.canvas.box
        cells = changed_chunks(volume, self._revision)
        if box | self._box != box:  # the window moved on: chunks that it left come out empty
            shown = np.array(list(self._shown)).reshape(-1, 3)
            left = ~box.padded(-CHUNK_BLOCKS).holds(CHUNK_BLOCKS * shown)
            cells += [(x, y, z) for x, y, z in shown[left].tolist()]
        self._box, self._revision = box, volume.revision
        robot = np.array(volume.track[-1][:2] if volume.track else (0, 0)) / (
            CHUNK * volume.voxel_m
        )
        away = np.linalg.norm(np.reshape(cells, (-1, 3))[:, :2] + 0.5 - robot, axis=1)
        self._waiting.update((cells[i], None) for i in np.argsort(away).tolist())

    def _build(self, epoch: Epoch, cell: Cell) -> list[Part]:
        voxel_m, parts, before = epoch.volume.voxel_m, [], self._shown.pop(cell, {})
        if chunk := mesh_chunk(epoch.volume.blocks, cell, MESHED_PROBABILITY):
            sources = (chunk.looks >> 24)[chunk.quads].max(axis=1)
            points_m = chunk.points.astype(float) * voxel_m
            corner_m = tuple(voxel_m * at for at in chunk.corner)
            for source in map(State, np.flatnonzero(np.bincount(sources)).tolist()):
                number = before.pop(source) if source in before else next(self._numbers) % 2**31
                self._shown.setdefault(cell, {})[source] = number
                corners = chunk.quads[sources == source][:, _TRIANGLES].ravel()
                parts.append(Part(source, number, corner_m, points_m.take(corners, axis=0)))
        return parts + [Part(*gone, (0.0, 0.0, 0.0), np.empty((0, 3))) for gone in before.items()]

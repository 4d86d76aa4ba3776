"""Chooses which window of the map the completer gets next."""

import math
from typing import NamedTuple

import numpy as np

from amodal_recon.completion.tiling import CORE_M, cores_near
from amodal_recon.completion.window import Window, read_window
from amodal_recon.geometry.cells import number_cells
from amodal_recon.live.live_map import Epoch
from amodal_recon.mapping.ground import UNREACHED

REACH_M = 15.0  # changes further from the robot wait until it is nearer
ANSWER_S = 3.0
Core = tuple[int, int]


class Request(NamedTuple):
    epoch: str
    window: Window


class Requests:
    """One is out at a time, so a slow completer is never left with a queue."""

    def __init__(self, rate_hz: float) -> None:
        self._period_s, self._sent_s = 1 / rate_hz, -math.inf
        self._epoch, self._revision = "", 0
        self._changed_s: dict[Core, float] = {}
        self._out: Core | None = None
        self.unanswered = 0  # in a row
        self.answered, self.answer_s = 0, 0.0

    def note_answer(self, now_s: float) -> None:
        self._out, self.unanswered = None, 0
        self.answered, self.answer_s = self.answered + 1, now_s - self._sent_s

    def due(self, epoch: Epoch, now_s: float) -> Request | None:
        """To be called only while a completer listens."""
        if epoch.name != self._epoch:
            self._epoch, self._revision, self._changed_s, self._out = epoch.name, 0, {}, None
        if now_s - self._sent_s < (ANSWER_S if self._out else self._period_s):
            return None
        if self._out:
            self._changed_s[self._out], self._out = self._sent_s, None
            self.unanswered += 1
        self._sent_s = now_s
        self._note_changes(epoch, now_s)
        while self._changed_s and (core := self._most_urgent(epoch, now_s)):
            del self._changed_s[core]
            if window := _window_of(epoch, core):
                self._out = core
                return Request(epoch.name, window)
        return None

    def _note_changes(self, epoch: Epoch, now_s: float) -> None:
        volume, tiles = epoch.volume, epoch.keeper.terrain.tiles
        epoch.keeper.terrain.follow()
        sensed = volume.blocks_since(self._revision, volume.blocks.sensed)
        self._revision, tile_m = volume.revision, 8 * volume.voxel_m
        changed = np.zeros(tiles.count, bool)
        changed[tiles.of_blocks(sensed)] = True
        cores = cores_near((tiles.cells[np.flatnonzero(changed), :2] + 0.5) * tile_m).astype(int)
        for x, y in cores[number_cells(np.c_[cores, 0 * cores[:, 0]])[2]].tolist():
            self._changed_s.setdefault((x, y), now_s)

    def _most_urgent(self, epoch: Epoch, now_s: float) -> Core | None:
        cores, volume = list(self._changed_s), epoch.volume
        centres_m = (np.array(cores) + 0.5) * CORE_M
        away_m = np.linalg.norm(centres_m - volume.track[-1][:2], axis=1)
        waited_s = now_s - np.array(list(self._changed_s.values())) + self._period_s
        urgency = np.where(away_m < REACH_M, waited_s / (away_m + CORE_M) ** 2, 0)
        tile_m = 8 * volume.voxel_m
        box = epoch.keeper.canvas.box.padded(math.ceil(REACH_M / tile_m))
        for left_behind in np.flatnonzero(~box.holds(centres_m / tile_m) & (urgency == 0)):
            del self._changed_s[cores[left_behind]]
        return cores[urgency.argmax()] if urgency.any() else None


def _window_of(epoch: Epoch, core: Core) -> Window | None:
    terrain, voxel_m = epoch.keeper.terrain, epoch.volume.voxel_m
    low, high = (np.add(core, [[0], [1]]) * CORE_M // (8 * voxel_m)).astype(int)
    cells = np.mgrid[low[0] : high[0] + 1, low[1] : high[1] + 1, :1].reshape(3, -1).T
    tiles = terrain.tiles.find(np.ascontiguousarray(cells, np.int32))
    height, gap = (terrain.of(name, tiles[tiles >= 0]) for name in ("height", "gap"))
    if not np.any(gap < UNREACHED):
        return None
    x_m, y_m = (np.array(core) + 0.5) * CORE_M
    ground_m = float(np.median(height[gap < UNREACHED])) * voxel_m
    return read_window(epoch.volume, x_m, y_m, ground_m)

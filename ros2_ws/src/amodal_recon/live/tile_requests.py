"""Chooses which tile of the map the surface fitter gets next."""

import math
import time
from typing import NamedTuple

import numpy as np

from amodal_recon.jit import Array
from amodal_recon.live.live_map import Epoch
from amodal_recon.mapping.guesses import write_guess
from amodal_recon.surface.map_gaps import Gaps, Key, keys_of, no_surface, read_gaps, regions_m

ANSWER_S = 5.0
AGAIN_S = 2.0  # the least time between fits of one tile
SHARE = 0.05  # of the mapper's time, at most
LOOK_S = 0.2  # between looks for changes
NEAR_M = 3.0


class TileRequest(NamedTuple):
    epoch: str
    gaps: Gaps


class TileRequests:
    """One is out at a time, so a slow fitter is never left with a queue."""

    def __init__(self) -> None:
        self._epoch, self._revision = "", 0
        self._changed_s: dict[Key, float] = {}
        self._sent_s: dict[Key, float] = {}  # lately
        self._out: tuple[Key, Array] | None = None  # with its region
        self._due_s = self._looked_s = -math.inf
        self.answered = self.unanswered = 0  # in all; in a row

    @property
    def waiting(self) -> int:
        return len(self._changed_s)

    def note_answer(self, region_m: Array) -> None:
        if self._out and np.array_equal(self._out[1], region_m):
            self._out, self.answered, self.unanswered = None, self.answered + 1, 0

    def due(self, epoch: Epoch, now_s: float) -> TileRequest | None:
        """To be called only while a fitter listens. A tile without gaps is cleared here."""
        if epoch.name != self._epoch:
            self._epoch, self._revision, self._out = epoch.name, 0, None
            self._changed_s, self._sent_s = {}, {}
        if self._out and now_s - self._sent_s[self._out[0]] > ANSWER_S:
            self._changed_s.setdefault(self._out[0], now_s)
            self._out, self.unanswered = None, self.unanswered + 1
        if self._out or now_s < self._due_s:
            return None
        started_s = time.thread_time()
        request = self._next(epoch, now_s)
        self._due_s = now_s + (time.thread_time() - started_s) / SHARE
        return request

    def _next(self, epoch: Epoch, now_s: float) -> TileRequest | None:
        volume, terrain = epoch.volume, epoch.keeper.terrain
        if now_s - self._looked_s > LOOK_S:
            sensed = volume.blocks_since(self._revision, volume.blocks.sensed)
            self._revision, self._looked_s = volume.revision, now_s
            for x, y, z in keys_of(volume, sensed).tolist():
                self._changed_s.setdefault((x, y, z), now_s)
        self._sent_s = {key: at_s for key, at_s in self._sent_s.items() if now_s - at_s < AGAIN_S}
        keys = [key for key in self._changed_s if key not in self._sent_s]
        if not keys:
            return None
        # Near tiles first; but one that waits grows urgent, so that far ones get their turn.
        regions, robot_m = regions_m(np.array(keys), volume.voxel_m), volume.track[-1][:3]
        away_m = np.linalg.norm(np.clip(robot_m, regions[:, 0], regions[:, 1]) - robot_m, axis=1)
        waited_s = now_s - np.array([self._changed_s[key] for key in keys])
        key = keys[np.argmax((waited_s + 1) / (away_m + NEAR_M) ** 3)]
        del self._changed_s[key]
        self._sent_s[key] = now_s
        terrain.follow()
        gaps = read_gaps(terrain, key)
        if not len(gaps.points_m):
            write_guess(volume, no_surface(gaps))
            return None
        self._out = key, gaps.region_m
        return TileRequest(epoch.name, gaps)

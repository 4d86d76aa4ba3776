"""Chooses which window of the map the completer gets next."""

import math
from typing import NamedTuple

import numpy as np

from amodal_recon.completion.cores import CORE_M, Core, centre_of, cores_near, ground_z_m
from amodal_recon.completion.views import KeyViews, View, view_centre
from amodal_recon.completion.window import Window, read_window
from amodal_recon.geometry.cells import number_cells
from amodal_recon.live.live_map import Epoch
from amodal_recon.live.settings import MapperSettings
from amodal_recon.sensors.frames import Frame

REACH_M = 15.0  # changes further from the robot wait until it is nearer
ANSWER_S, VIEW_ANSWER_S = 3.0, 60.0


class Request(NamedTuple):
    epoch: str
    window: Window
    view: View | None = None


class Requests:
    """One is out at a time, so a slow completer is never left with a queue."""

    def __init__(self, settings: MapperSettings) -> None:
        self._settings, self._views = settings, KeyViews(settings)
        self._period_s, self._sent_s = 1 / settings.completion_rate, -math.inf
        self._epoch, self._revision = "", 0
        self._changed_s: dict[Core, float] = {}
        self._out: Core | None = None
        self.unanswered = 0  # in a row
        self.answered, self.answer_s = 0, 0.0

    def note_answer(self, now_s: float) -> None:
        self._out, self.unanswered = None, 0
        self.answered, self.answer_s = self.answered + 1, now_s - self._sent_s

    def note_frame(self, epoch: Epoch, frame: Frame, now_s: float) -> None:
        """To be called only while a completer that reads views listens."""
        self._enter(epoch)
        for core in self._views.add(frame):
            self._changed_s.setdefault(core, now_s)

    def _enter(self, epoch: Epoch) -> None:
        if epoch.name != self._epoch:
            self._epoch, self._revision, self._changed_s, self._out = epoch.name, 0, {}, None
            self._views = KeyViews(self._settings)

    def due(self, epoch: Epoch, now_s: float, with_view: bool = False) -> Request | None:
        """To be called only while a completer listens."""
        self._enter(epoch)
        patience_s = VIEW_ANSWER_S if with_view else ANSWER_S
        if now_s - self._sent_s < (patience_s if self._out else self._period_s):
            return None
        if self._out:
            self._changed_s[self._out], self._out = self._sent_s, None
            self.unanswered += 1
        self._sent_s = now_s
        terrain = epoch.keeper.terrain
        terrain.follow()
        if not with_view:
            self._note_changes(epoch, now_s)
        while self._changed_s and (core := self._most_urgent(epoch, now_s)):
            del self._changed_s[core]
            if view := self._views.take(core):
                centre_m = view_centre(terrain, core, view)
            elif not with_view and (ground_m := ground_z_m(terrain, core)) is not None:
                centre_m = centre_of(core, ground_m)
            else:
                continue
            self._out = core
            return Request(epoch.name, read_window(epoch.volume, *centre_m), view)
        return None

    def _note_changes(self, epoch: Epoch, now_s: float) -> None:
        volume, tiles = epoch.volume, epoch.keeper.terrain.tiles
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
            self._views.take(cores[left_behind])
        return cores[urgency.argmax()] if urgency.any() else None

"""Decides when a grid goes out whole, and when as a patch."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from functools import reduce
from operator import or_
from typing import NamedTuple

from amodal_recon.geometry.boxes import Box
from amodal_recon.jit import Array
from amodal_recon.live.live_map import Epoch
from amodal_recon.live.settings import MapperSettings

PATCHED = ("map", "completed_map")  # a KeepoutFilter, which `risk` is for, takes no patches
# Nav2 subscribes to patches best-effort, and overwrites those that come while a whole grid waits
# for its next cycle. So each patch repeats what changed lately, and is sent more than once.
REPEAT_FOR_S, REPEAT_EVERY_S = 3.0, 0.5


class Piece(NamedTuple):
    name: str
    frame: str
    values: Array  # int8, indexed (y, x); it changes with the next update
    resolution_m: float
    origin_m: tuple[float, float]  # of the whole grid
    cells: Box | None  # where a patch goes; None for a whole grid


class GridFeed:
    def __init__(self, settings: MapperSettings) -> None:
        self._settings = settings
        self._sent: dict[str, tuple[str, Box]] = {}  # the epoch and extent of the last whole grid
        self._whole_s = dict.fromkeys((*PATCHED, "risk"), -math.inf)
        self._patch_s = dict.fromkeys(PATCHED, -math.inf)
        self._recent: dict[str, deque[tuple[float, Box]]] = {name: deque() for name in PATCHED}

    def resend(self, name: str) -> None:
        """For a new subscriber, whose latched grid lacks the patches since. Any thread may call."""
        self._whole_s[name] = -math.inf

    def due(self, epoch: Epoch, clock: Callable[[], float]) -> Iterator[Piece]:
        canvas, voxel_m, now_s = epoch.keeper.canvas, epoch.volume.voxel_m, clock()
        layout, origin_m = (epoch.name, canvas.box), epoch.keeper.origin_m

        def piece(name: str, cells: Box | None = None) -> Piece:
            if cells is None:
                self._sent[name], self._whole_s[name] = layout, now_s
            values = canvas.layers[name] if cells is None else canvas.layers[name][cells.slices]
            return Piece(name, epoch.volume.frame, values, voxel_m, origin_m, cells)

        for name, recent in self._recent.items():
            changed = canvas.take_changes(name)
            if self._sent.get(name) != layout:
                recent.clear()
                yield piece(name)
                continue
            if changed.area:
                recent.append((now_s, changed))
            while recent and now_s - recent[0][0] > REPEAT_FOR_S:
                recent.popleft()
            if changed.area or (recent and now_s - self._patch_s[name] > REPEAT_EVERY_S):
                self._patch_s[name] = now_s
                yield piece(name, reduce(or_, (cells for _, cells in recent)))
        # At most one more whole grid a call, since a large one holds up the next frame.
        for name in PATCHED:
            if now_s - self._whole_s[name] >= self._settings.whole_period:
                yield piece(name)
                return
        if now_s - self._whole_s["risk"] >= self._settings.risk_period:
            canvas.refresh_risk()
            if canvas.take_changes("risk").area or self._sent.get("risk") != layout:
                yield piece("risk")
                self._whole_s["risk"] = clock()  # now that it is out, however long that took

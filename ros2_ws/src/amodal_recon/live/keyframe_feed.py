"""Chooses the colour frames that the scene builder gets."""

import math
from typing import NamedTuple

from amodal_recon.live.live_map import Epoch
from amodal_recon.sensors.frames import ColourFrame, DepthFrame, Frame

EVERY_S = 0.19  # by the frames' stamps; just under a fifth of a second, since those jitter


class Keyframe(NamedTuple):
    epoch: str
    world: str
    frame: Frame


class KeyframeFeed:
    def __init__(self) -> None:
        self._sent_s: dict[str, float] = {}

    def due(self, epoch: Epoch, frame: Frame) -> Keyframe | None:
        if (
            not frame.colour
            or abs(frame.stamp_s - self._sent_s.get(frame.sensor, math.inf)) < EVERY_S
        ):
            return None
        self._sent_s[frame.sensor], colour = frame.stamp_s, frame.colour
        if not isinstance(frame, DepthFrame):
            frame = ColourFrame(
                stamp_s=frame.stamp_s, sensor=frame.sensor, pose=colour.pose, colour=colour
            )
        return Keyframe(epoch.name, epoch.volume.frame, frame)

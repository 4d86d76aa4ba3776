"""Optical flow, and tracks of points that follow it."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np
from scipy.ndimage import map_coordinates

from amodal_recon.jit import Array

Flow = Callable[
    [Array, Array], Array
]  # two RGB images, to the (height, width, 2) steps of the first
RETURN_PX, RETURN_SHARE = 1.0, 0.5  # by which a step there and back may miss
POLISH_PX = 2.0


class Tracks(NamedTuple):
    pixels: Array  # (frames, N, 2) float32 columns and rows
    visible: Array  # (frames, N)


# Of a range of frames; (N, 3) queries of frame, column and row; and whether they are corners.
Tracker = Callable[[range, Array, bool], Tracks]


def grey(rgb: Array) -> Array:
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)


def dis_flow(first: Array, second: Array) -> Array:
    method = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    return method.calc(grey(first), grey(second), None)  # type: ignore[call-overload]


def at_pixels(image: Array, pixels: Array, order: int = 1) -> Array:
    """The values of a (height, width) image at (..., 2) columns and rows."""
    return map_coordinates(
        image, np.moveaxis(pixels[..., ::-1], -1, 0), order=order, mode="nearest"
    )


class FlowTracker:
    """Chains flow from frame to frame. A track ends where the flow back does not return to it."""

    def __init__(self, rgbs: Sequence[Array], flow: Flow) -> None:
        self._rgbs = rgbs
        self._flow = lru_cache(maxsize=100)(lambda a, b: flow(rgbs[a], rgbs[b]))

    def __call__(self, frames: range, queries: Array, are_corners: bool) -> Tracks:
        own = np.arange(frames.start, frames.stop)[:, None] == queries[:, 0]
        pixels = np.tile(queries[:, 1:].astype(np.float32), (len(frames), 1, 1))
        visible = own.copy()
        for order in (range(len(frames)), range(len(frames))[::-1]):
            alive = np.zeros(len(queries), bool)
            for a, b in pairwise(order):
                if (alive := alive | own[a]).any():
                    pixels[b, alive], alive[alive] = self._step(
                        frames[a], frames[b], pixels[a, alive], are_corners
                    )
                visible[b] |= alive
        return Tracks(pixels, visible)

    def _step(self, a: int, b: int, start: Array, are_corners: bool) -> tuple[Array, Array]:
        step = self._flow_at(a, b, start)
        end = start + step
        miss_px = np.linalg.norm(step + self._flow_at(b, a, end), axis=1)
        is_sound = miss_px < RETURN_PX + RETURN_SHARE * np.linalg.norm(step, axis=1)
        if are_corners:  # flow is smoothed, and would drift
            images, flags = (grey(self._rgbs[a]), grey(self._rgbs[b])), cv2.OPTFLOW_USE_INITIAL_FLOW
            exact, found, error = cv2.calcOpticalFlowPyrLK(
                *images, start, end.copy(), winSize=(13, 13), maxLevel=1, flags=flags
            )
            is_sound &= (found[:, 0] > 0) & (error[:, 0] < 20) & (miss_px < POLISH_PX)
            is_sound &= np.linalg.norm(exact - end, axis=1) < POLISH_PX
            end = exact
        last = np.array(self._rgbs[b].shape[1::-1]) - 1
        return end, is_sound & np.all((end >= 0) & (end <= last), axis=1)

    def _flow_at(self, a: int, b: int, pixels: Array) -> Array:
        return np.column_stack([at_pixels(self._flow(a, b)[..., axis], pixels) for axis in (0, 1)])

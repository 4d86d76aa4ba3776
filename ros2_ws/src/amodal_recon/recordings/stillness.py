"""Catches a sensor that was taken to stand still and did not, before it smears the map."""

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.jit import Array
from amodal_recon.sensors.frames import ColourFrame, DepthFrame, Frame

CHANGED_SHARE = 0.5  # people walking past change less of the view than this
FRAMES = 3


class StillnessCheck:
    def __init__(self) -> None:
        self._first: dict[str, Array] = {}
        self._changed: dict[str, int] = {}

    def add(self, frame: Frame) -> None:
        if isinstance(frame, ColourFrame):
            raise InputError(f"{frame.sensor} has no poses: give --poses FILE, or --poses static.")
        if isinstance(frame, DepthFrame):
            ranges_m = frame.depth[::8, ::8].ravel() * frame.metres_per_unit
        else:
            ranges_m = np.linalg.norm(frame.points, axis=1)
        first_m = self._first.setdefault(frame.sensor, ranges_m)
        if len(first_m) != len(ranges_m):  # unorganised: compare the spread of ranges instead
            shares = np.linspace(0.05, 0.95, 50)
            first_m, ranges_m = (np.nanquantile(r, shares) for r in (first_m, ranges_m))
        both = (first_m > 0) & (ranges_m > 0) & np.isfinite(first_m + ranges_m)
        changed = np.abs(ranges_m[both] - first_m[both]) > 0.05 + 0.03 * first_m[both]
        moved = changed.sum() > CHANGED_SHARE * len(changed)
        self._changed[frame.sensor] = self._changed.get(frame.sensor, 0) + 1 if moved else 0
        if self._changed[frame.sensor] >= FRAMES:
            raise InputError(
                f"{frame.sensor} moves, but the recording has no poses for it: give --poses FILE, "
                "--poses icp for a lidar, or --poses static if it did stand still."
            )

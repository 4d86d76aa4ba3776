"""A moving scene, in clips of a few dozen frames."""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from amodal_recon.jit import Array
from amodal_recon.scenes.pastel.lifting import SPAN
from amodal_recon.scenes.pastel.scaffold import Scaffold
from amodal_recon.scenes.pastel.skinning import Skin
from amodal_recon.scenes.splats.model import Splats, joined

LONGEST = 40  # gaps between frames
SNAP = 0.01  # of a gap: stamps in files are rounded


def clip_ranges(frames: int) -> list[range]:
    """Each ends with the first frame of the next."""
    count = -(-(frames - 1) // LONGEST)
    ends = np.linspace(0, frames - 1, count + 1).round().astype(int).tolist()
    return [range(first, last + 1) for first, last in pairwise(ends)]


@dataclass
class Clip:
    stamps_s: Array
    static: Splats
    moving: list[Splats]  # as each frame has them; or none, if nothing moved
    scaffolds: list[Scaffold]  # one for each SPAN of frames
    _skins: dict[tuple[int, int], Skin] = field(default_factory=dict)

    def layers(self, stamp_s: float) -> list[tuple[Splats, float]]:
        """The scene as told by the frames before and after a time, with weights, heaviest first."""
        if not self.moving:
            return [(self.static, 1.0)]
        at = float(np.interp(stamp_s, self.stamps_s, np.arange(len(self.stamps_s))))
        if abs(at - (nearest := round(at))) < SNAP:
            return [(joined([self.static, self.moving[nearest]]), 1.0)]
        return [
            (joined([self.static, self._moved(frame, at)]), 1 - abs(at - frame))
            for frame in (nearest, 2 * int(at) + 1 - nearest)
        ]

    def _moved(self, frame: int, at: float) -> Splats:
        span = int(at) // SPAN
        if (frame, span) not in self._skins:
            self._skins[frame, span] = Skin(
                self.moving[frame], self.scaffolds[span], frame - span * SPAN
            )
        return self._skins[frame, span].at(at - span * SPAN)

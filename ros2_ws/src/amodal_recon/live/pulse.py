"""What the timing of one topic's messages says about its driver and its transport."""

import math
from collections import deque
from itertools import pairwise

from amodal_recon.sensors.headers import Message, stamp_of

SILENT_S = 2.0  # beyond three periods
CLOCKS_DIFFER_S = 10.0
LARGE_BYTES = 300_000
STAMPS = 16


class Pulse:
    def __init__(self) -> None:
        self._stamps_s: deque[float] = deque(maxlen=STAMPS)
        self._heard_s, self._offset_s, self._is_large = math.inf, 0.0, False

    def note(self, message: Message, arrived_s: float, clock_s: float) -> None:
        stamp_s = stamp_of(message) or clock_s
        self._stamps_s.append(stamp_s)
        self._heard_s, self._offset_s = arrived_s, clock_s - stamp_s
        self._is_large = len(getattr(message, "data", ())) > LARGE_BYTES

    def _steps_s(self) -> list[float]:
        return sorted(b - a for a, b in pairwise(self._stamps_s.copy()) if b - a > 0.002)

    @property
    def period_s(self) -> float:
        """Near the shortest step, since messages may be lost; a second, until there are two."""
        steps_s = self._steps_s()
        return steps_s[len(steps_s) // 5] if steps_s else 1.0

    def faults(self, now_s: float, is_thinned: bool) -> list[str]:
        """Each is a sentence, less its subject."""
        found, steps_s, silent_s = [], self._steps_s(), now_s - self._heard_s
        gappy = len(steps_s) > STAMPS // 2 and steps_s[-len(steps_s) // 4] > 1.9 * self.period_s
        if silent_s > SILENT_S + 3 * self.period_s:
            found.append(f"has been silent for {silent_s:.0f} s.")
        elif gappy and self._is_large and not is_thinned:
            found.append(
                "loses messages on the way: publish it reliably, or start its driver with "
                "config/fastdds_large_messages.xml."
            )
        if abs(self._offset_s) > CLOCKS_DIFFER_S:
            found.append(
                f"is stamped {abs(self._offset_s):.0f} s "
                f"{'behind' if self._offset_s > 0 else 'ahead of'} this node's clock: check "
                "use_sim_time, or the driver's timestamp setting."
            )
        return found

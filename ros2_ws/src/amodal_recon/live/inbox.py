"""The queue between the thread that receives messages and the one that maps."""

import math
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from amodal_recon.sensors.headers import Message

MAX_MEASUREMENTS, MAX_BYTES = 64, 128 << 20  # of one topic
MAX_OTHERS = 2000
BURST_S = 3.0  # a backlog that lasts longer is overload, not DDS catching up
STALE_S = 0.15  # in overload, a measurement that waited this long gives way to a newer one


class Letter(NamedTuple):
    topic: str
    type: str
    open: Callable[[], Message]  # put off, so that a dropped message costs nothing
    size: int  # bytes
    arrived_s: float  # time.monotonic
    clock_s: float  # ROS time


class Inbox:
    def __init__(self) -> None:
        self.received: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()
        self._measurements: dict[str, deque[Letter]] = defaultdict(deque)
        self._others: deque[Letter] = deque(maxlen=MAX_OTHERS)
        self._backlog_s: dict[str, float] = {}  # when each topic's began
        self._dropped_s: dict[str, float] = defaultdict(lambda: -math.inf)
        self._filled = threading.Condition()

    def __len__(self) -> int:
        with self._filled:
            return len(self._others) + sum(map(len, self._measurements.values()))

    def put(self, letter: Letter, is_measurement: bool) -> None:
        with self._filled:
            self.received[letter.topic] += 1
            if is_measurement:
                self._add_measurement(letter)
            else:
                self._others.append(letter)
            self._filled.notify()

    def _add_measurement(self, letter: Letter) -> None:
        topic, now_s = letter.topic, letter.arrived_s
        queue = self._measurements[topic]
        if not queue and now_s - self._dropped_s[topic] > BURST_S:
            self._backlog_s[topic] = now_s
        queue.append(letter)
        overloaded = now_s - self._backlog_s[topic] > BURST_S
        most = min(MAX_MEASUREMENTS, max(MAX_BYTES // max(letter.size, 1), 1))
        while len(queue) > most or (overloaded and now_s - queue[0].arrived_s > STALE_S):
            queue.popleft()
            self.dropped[topic] += 1
            self._dropped_s[topic] = now_s

    def take(self, timeout_s: float) -> list[Letter]:
        """All transforms and the like, then the oldest measurement of each topic."""
        with self._filled:
            self._filled.wait_for(self.__len__, timeout_s)
            oldest = [queue.popleft() for queue in self._measurements.values() if queue]
            letters = [*self._others, *sorted(oldest, key=lambda letter: letter.arrived_s)]
            self._others.clear()
            return letters

"""The queue between the thread that receives messages and the one that maps."""

import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

from amodal_recon.sensors.headers import Message

MAX_MEASUREMENTS = 32  # of one topic
MAX_OTHERS = 2000
STALE_S = 0.4  # a measurement that waited this long gives way to a newer one


class Letter(NamedTuple):
    topic: str
    open: Callable[[], Message]  # put off, so that a dropped message costs nothing
    arrived_s: float  # time.monotonic
    clock_s: float  # ROS time


class Inbox:
    def __init__(self) -> None:
        self.received: Counter[str] = Counter()
        self.dropped: Counter[str] = Counter()
        self._measurements: dict[str, deque[Letter]] = defaultdict(deque)
        self._others: deque[Letter] = deque(maxlen=MAX_OTHERS)
        self._filled = threading.Condition()

    def __len__(self) -> int:
        with self._filled:
            return len(self._others) + sum(map(len, self._measurements.values()))

    def put(self, letter: Letter, is_measurement: bool) -> None:
        with self._filled:
            self.received[letter.topic] += 1
            queue = self._measurements[letter.topic] if is_measurement else self._others
            queue.append(letter)
            while is_measurement and (
                len(queue) > MAX_MEASUREMENTS or letter.arrived_s - queue[0].arrived_s > STALE_S
            ):
                self.dropped[queue.popleft().topic] += 1
            self._filled.notify()

    def take(self, timeout_s: float) -> list[Letter]:
        """All transforms and the like, then the oldest measurement of each topic."""
        with self._filled:
            self._filled.wait_for(self.__len__, timeout_s)
            oldest = [queue.popleft() for queue in self._measurements.values() if queue]
            letters = [*self._others, *sorted(oldest, key=lambda letter: letter.arrived_s)]
            self._others.clear()
            return letters

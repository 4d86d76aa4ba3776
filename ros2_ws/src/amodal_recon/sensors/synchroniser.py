"""Messages in, posed frames out: holds each measurement until its transforms have come."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.sensors.assembly import Assembler
from amodal_recon.sensors.clouds import Cloud
from amodal_recon.sensors.frames import Frame, Jump
from amodal_recon.sensors.headers import Message, frame_of, stamp_of
from amodal_recon.sensors.localiser import Localiser
from amodal_recon.sensors.odometry import LidarOdometry
from amodal_recon.sensors.streams import DEPTH, Stream
from amodal_recon.sensors.tally import Tally
from amodal_recon.sensors.transforms import JUMP_BACK_S, TooEarly, checked_row, links_in
from amodal_recon.settings import Settings

SETTLE_S = 0.1  # messages of one instant arrive in any order
PATIENCE_S = 5.0  # for a late transform or calibration
MAX_WAITING = 400
COLOUR_AGE_S = 0.3


@dataclass
class _Waiting:
    stream: Stream
    message: Message
    stamp_s: float
    arrived_s: float
    colour: Message = None
    cloud: Cloud | None = None  # decoded once, however often it is tried

    def offer(self, colour: Message) -> None:
        best_s = COLOUR_AGE_S if self.colour is None else abs(stamp_of(self.colour) - self.stamp_s)
        if abs(stamp_of(colour) - self.stamp_s) < best_s:
            self.colour = colour


class Synchroniser:
    """With `odometry`, the first stream's scans give the poses."""

    def __init__(
        self,
        streams: list[Stream],
        localiser: Localiser,
        settings: Settings,
        tally: Tally,
        odometry: LidarOdometry | None = None,
    ) -> None:
        self._streams = {stream.topic: stream for stream in streams}
        self._localiser, self._tally, self._odometry = localiser, tally, odometry
        self.assembler = Assembler(localiser, settings, tally)
        self._waiting: deque[_Waiting] = deque()
        self._colours: dict[str, Message] = {}
        self._latest_s: dict[str, float] = {}

    def add(self, topic: str, message: Message, now_s: float) -> Iterator[Frame | Jump]:
        """Take any message of a chosen topic, and yield what has become ready."""
        try:
            if stream := self._streams.get(topic):
                yield from self._add_measurement(stream, message, now_s)
            elif hasattr(message, "distortion_model"):
                self.assembler.infos[topic] = message
            elif hasattr(message, "data"):
                self._colours[topic] = message
                for waiting in self._waiting:
                    if waiting.stream.colour_topic == topic:
                        waiting.offer(message)
            else:
                yield from self._add_poses(topic, message)
        except InputError as error:
            self._tally.skip(topic, error)
        yield from self._release(now_s)

    def flush(self) -> Iterator[Frame | Jump]:
        yield from self._release(float("inf"))

    def _add_poses(self, topic: str, message: Message) -> Iterator[Frame | Jump]:
        buffer = self._localiser.buffer
        for link, stamp_s, position, rotation in links_in(message):
            try:
                row = checked_row(position, rotation)
            except InputError as error:
                self._tally.note(f"Some of {' -> '.join(link)} on {topic} was ignored: {error}")
                continue
            if topic.endswith("tf_static"):
                buffer.set_static(link, poses.from_rows(row))
                continue
            if buffer.goes_back(link, stamp_s):
                yield from self._restart()
            buffer.add(link, stamp_s, row)

    def _add_measurement(
        self, stream: Stream, message: Message, now_s: float
    ) -> Iterator[Frame | Jump]:
        waiting = _Waiting(stream, message, stamp_of(message) or now_s, now_s)
        if waiting.stamp_s < self._latest_s.get(stream.topic, 0) - JUMP_BACK_S:
            yield from self._restart()
        self._latest_s[stream.topic] = waiting.stamp_s
        if self._odometry and stream.topic == next(iter(self._streams)):
            waiting.cloud = self.assembler.decode(stream, message)
            self._odometry.add(waiting.stamp_s, waiting.cloud)
        if stream.colour_topic in self._colours:
            waiting.offer(self._colours[stream.colour_topic])
        self._waiting.append(waiting)

    def _restart(self) -> Iterator[Frame | Jump]:
        self._tally.note("Time jumped back, so the transforms from before were forgotten.")
        yield from self.flush()
        self._localiser.buffer.forget_motion()
        self._latest_s.clear()
        self._colours.clear()

    def _release(self, now_s: float) -> Iterator[Frame | Jump]:
        while self._waiting:
            waiting = self._waiting[0]
            waited_s = PATIENCE_S if len(self._waiting) > MAX_WAITING else now_s - waiting.arrived_s
            if waited_s < SETTLE_S:
                return
            try:
                frame = self._assemble(waiting)
                jump = self._localiser.correct(frame)
            except InputError as error:
                if isinstance(error, TooEarly) and waited_s < PATIENCE_S:
                    return
                self._tally.skip(waiting.stream.topic, error)
            else:
                yield from [jump, frame] if jump else [frame]
            self._waiting.popleft()

    def _assemble(self, waiting: _Waiting) -> Frame:
        stream, message, stamp_s = waiting.stream, waiting.message, waiting.stamp_s
        if stream.kind == DEPTH:
            frame: Frame = self.assembler.depth(stream, message, stamp_s)
        else:
            waiting.cloud = waiting.cloud or self.assembler.decode(stream, message)
            frame = self.assembler.scan(stream, waiting.cloud, frame_of(message), stamp_s)
        if waiting.colour is not None:
            frame.colour = self.assembler.colour(stream, waiting.colour, stamp_s)
        self._localiser.find_base(frame, frame_of(message))
        return frame

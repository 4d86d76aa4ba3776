"""Messages in, posed frames out: holds each measurement until its transforms have come."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.sensors.assembly import Assembler
from amodal_recon.sensors.clouds import Cloud
from amodal_recon.sensors.frames import Frame, Jump
from amodal_recon.sensors.headers import Message, frame_of, stamp_of
from amodal_recon.sensors.localiser import Localiser
from amodal_recon.sensors.odometry import LidarOdometry
from amodal_recon.sensors.streams import COLOUR, DEPTH, Stream
from amodal_recon.sensors.tally import Tally
from amodal_recon.sensors.transforms import JUMP_BACK_S, TooEarly, checked_row, links_in
from amodal_recon.settings import Settings

COLOUR_AGE_S = 0.3


class Patience(NamedTuple):
    """How long a measurement is held. The defaults suit a bag, where waiting costs nothing."""

    least_s: float = 0.1  # messages of one instant arrive in any order
    most_s: float = 5.0  # for a late transform or calibration
    messages: int = 400


@dataclass(eq=False)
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
        patience: Patience = Patience(),  # noqa: B008
    ) -> None:
        self._localiser, self._tally, self._odometry = localiser, tally, odometry
        self.assembler, self._patience = Assembler(localiser, settings, tally), patience
        self._given = {frozenset(link) for link, _ in settings.given_transforms()}
        self._waiting: list[_Waiting] = []
        self._colours: dict[str, Message] = {}
        self._latest_s: dict[str, float] = {}
        self.use(streams)

    @property
    def waiting(self) -> int:
        return len(self._waiting)

    def use(self, streams: list[Stream]) -> None:
        self._streams = {stream.topic: stream for stream in streams}
        self._waiting = [each for each in self._waiting if each.stream.topic in self._streams]

    def add(
        self, topic: str, message: Message, now_s: float, clock_s: float | None = None
    ) -> Iterator[Frame | Jump]:
        """Take any message of a chosen topic; if time jumped back, yield what was still held.

        `clock_s` is the stamp for a message that has none, if that is not `now_s`.
        """
        try:
            if stream := self._streams.get(topic):
                stamp_s = stamp_of(message) or clock_s or now_s
                yield from self._add_measurement(_Waiting(stream, message, stamp_s, now_s))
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

    def flush(self) -> Iterator[Frame | Jump]:
        yield from self.release(float("inf"))

    def _add_poses(self, topic: str, message: Message) -> Iterator[Frame | Jump]:
        buffer = self._localiser.buffer
        for link, stamp_s, position, rotation in links_in(message):
            try:
                row = checked_row(position, rotation)
            except InputError as error:
                self._tally.note(f"Some of {' -> '.join(link)} on {topic} was ignored: {error}")
                continue
            if topic.endswith("tf_static"):
                if frozenset(link) not in self._given:
                    buffer.set_static(link, poses.from_rows(row))
                continue
            if buffer.goes_back(link, stamp_s):
                yield from self._restart()
            buffer.add(link, stamp_s, row)

    def _add_measurement(self, waiting: _Waiting) -> Iterator[Frame | Jump]:
        stream, message = waiting.stream, waiting.message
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
        self._localiser.forget_motion()
        self._latest_s.clear()
        self._colours.clear()

    def release(self, now_s: float) -> Iterator[Frame | Jump]:
        """What has become ready. A sensor that waits for its transform holds up no other."""
        patience, held = self._patience, set()
        for waiting in list(self._waiting):
            crowded = len(self._waiting) > patience.messages
            waited_s = patience.most_s if crowded else now_s - waiting.arrived_s
            if waited_s < patience.least_s or waiting.stream.topic in held:
                continue
            ready: list[Frame | Jump] = []
            try:
                frame = self._assemble(waiting)
                jump = self._localiser.correct(frame)
                ready = [jump, frame] if jump else [frame]
            except InputError as error:
                if isinstance(error, TooEarly) and waited_s < patience.most_s:
                    held.add(waiting.stream.topic)
                else:
                    self._tally.skip(waiting.stream.topic, error)
            finally:
                if waiting.stream.topic not in held:
                    self._waiting.remove(waiting)
            yield from ready

    def _assemble(self, waiting: _Waiting) -> Frame:
        stream, message, stamp_s = waiting.stream, waiting.message, waiting.stamp_s
        if stream.kind == DEPTH:
            frame: Frame = self.assembler.depth(stream, message, stamp_s)
        elif stream.kind == COLOUR:
            frame = self.assembler.lone_colour(stream, message, stamp_s)
        else:
            waiting.cloud = waiting.cloud or self.assembler.decode(stream, message)
            frame = self.assembler.scan(stream, waiting.cloud, frame_of(message), stamp_s)
        if waiting.colour is not None:
            frame.colour = self.assembler.colour(stream, waiting.colour, stamp_s)
        frame.arrived_s = waiting.arrived_s
        self._localiser.find_base(frame, frame_of(message))
        return frame

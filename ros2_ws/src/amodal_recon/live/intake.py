"""Finds a robot's sensors and its world frame as they appear, and turns messages into frames."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.live.pulse import Pulse
from amodal_recon.live.settings import MapperSettings
from amodal_recon.sensors import streams as s
from amodal_recon.sensors.frames import Frame, Jump
from amodal_recon.sensors.headers import Message, frame_of
from amodal_recon.sensors.localiser import Localiser, add_given_transforms, find_world
from amodal_recon.sensors.synchroniser import Patience, Synchroniser
from amodal_recon.sensors.tally import Tally
from amodal_recon.sensors.transforms import TransformBuffer, plain_name

PATIENCE = Patience(least_s=0.0, most_s=3.0, messages=150)
LISTEN_S = 0.4  # after a new topic is heard, for the same sensor's other topics and their rates
ROOT_WAIT_S = 5.0  # for a map or odom frame
TF_WAIT_S = 2.0  # before a missing transform is a problem
MAX_EARLY = 32  # messages of a topic that are kept until it can be used


class Intake:
    """Times are time.monotonic, and the settings' topics have full names.

    Another thread may call `announce` and `problems`.
    """

    def __init__(self, settings: MapperSettings, tally: Tally) -> None:
        self._settings, self._tally = settings, tally
        self._named = settings.topics
        self._tree = TransformBuffer()
        add_given_transforms(self._tree, settings)
        self._localiser = Localiser(self._tree, settings, tally)
        self.synchroniser = Synchroniser([], self._localiser, settings, tally, patience=PATIENCE)
        self.streams: list[s.Stream] = []
        self.left_out: dict[str, str] = {}
        self._published: dict[str, str] = {}
        self._heard: dict[str, s.Topic] = {}
        self._pulses: dict[str, Pulse] = defaultdict(Pulse)
        self._early: dict[str, deque[tuple[Message, float, float]]] = defaultdict(
            lambda: deque(maxlen=MAX_EARLY)
        )
        self._used: set[str] = set()  # topics with a role
        self._unused: frozenset[str] = frozenset()
        self._fixed: str | None = None
        self._planned_for: object = None
        self._listen_until_s, self._first_stream_s = 0.0, np.inf

    @property
    def world(self) -> str:
        return self._localiser.world

    def announce(self, published: dict[str, str]) -> dict[str, str]:
        """Given the type of each topic that has a publisher, returns those to subscribe to."""
        self._published = published
        return {
            name: kind
            for name, kind in published.items()
            if name not in self._unused and self._is_worth_hearing(name, kind)
        }

    def _is_worth_hearing(self, name: str, kind: str) -> bool:
        if not (kind.startswith("sensor_msgs/") and s.is_a(kind, *s.SENSOR_TYPES)):
            return False
        if name in self._named or s.is_a(kind, "CameraInfo"):
            return True
        # Drivers offer every codec beside a raw image, and log errors if the wrong one is heard.
        if s.is_a(kind, "CompressedImage") and name.rpartition("/")[0] in self._published:
            return name == self._settings.colour_topic
        if s.is_a(kind, *s.IMAGE_TYPES):
            return self._settings.colour or not self._named
        return not (self._named or s.MADE_BY_A_MAPPER.search(name.lower()))

    def add(
        self, topic: str, kind: str, message: Message, arrived_s: float, clock_s: float
    ) -> Iterator[Frame | Jump]:
        if s.is_a(kind, *s.SENSOR_TYPES):
            if topic not in self._heard:
                self._heard[topic] = s.Topic(topic, kind, 1, message)
                self._listen_until_s = arrived_s + LISTEN_S
            elif frame_of(message) != frame_of(self._heard[topic].first):
                self._heard[topic].first, self._planned_for = message, None  # some start blank
            self._pulses[topic].note(message, arrived_s, clock_s)
            if s.is_measurement(kind) and not (self._fixed and topic in self._used):
                is_range = topic in self._named or s.range_kind(self._heard[topic])
                if is_range and topic not in self._unused:
                    self._early[topic].append((message, arrived_s, clock_s))
                return
        yield from self.synchroniser.add(topic, message, arrived_s, clock_s)

    def release(self, now_s: float) -> Iterator[Frame | Jump]:
        links = len(self._tree.static) + len(self._tree.moving)
        waited = now_s > self._first_stream_s + ROOT_WAIT_S
        state = links, waited, len(self._heard), self._published.keys() & self._heard.keys()
        if state != self._planned_for and now_s >= self._listen_until_s:
            self._planned_for = state
            self._choose_streams(now_s)
            self._choose_frame(waited)
            for topic in list(self._early):
                if topic in self._unused:
                    del self._early[topic]
                elif self._fixed:
                    for early in self._early.pop(topic):
                        yield from self.synchroniser.add(topic, *early)
        yield from self.synchroniser.release(now_s)

    def _choose_streams(self, now_s: float) -> None:
        for name in self._early:
            self._heard[name].count = max(round(1 / self._pulses[name].period_s), 1)
        topics = {
            name: topic if name in self._published else replace(topic, count=0)
            for name, topic in self._heard.items()
        }
        colour = self._settings.colour_topic
        if colour and colour in topics and not topics[colour].is_a(*s.IMAGE_TYPES):
            self._tally.note(f"colour_topic is not used, since {colour} is not an image.")
            colour = None
        named = tuple(name for name in self._named if name in topics)
        heard = {"topics": named, "colour_topic": colour if colour in topics else None}
        try:
            if named or not self._named:
                settings = self._settings.model_copy(update=heard)
                self.streams, self.left_out = s.choose_streams(topics, self._tree, settings)
        except InputError:  # there is no sensor yet, which `problems` explains
            pass
        if not self._settings.colour:
            for stream in self.streams:
                stream.colour_topic = stream.colour_info_topic = None
        self._used = {name for stream in self.streams for name in stream.topics()}
        self._unused = frozenset(topics.keys() - self._used)
        self.synchroniser.use(self.streams)
        if self.streams:
            self._first_stream_s = min(self._first_stream_s, now_s)

    def _choose_frame(self, waited: bool) -> None:
        tree, wanted = self._tree, self._settings.world_frame
        sensors = [self._settings.sensor_frame or stream.frame for stream in self.streams]
        found = find_world(tree, sensors, wanted)
        roots = [tree.root(sensor) for sensor in sensors if tree.knows(sensor)]
        if found:
            fixed, upright = found[1], True
        elif roots and waited and not (wanted or any(map(tree.knows, s.WORLD_FRAMES))):
            fixed, upright = roots[0], plain_name(roots[0]) in s.BASE_FRAMES
            self._tally.note(f"There is no map or odom frame, so the map is in '{fixed}'.")
        else:
            return
        if fixed != self._fixed:
            self._fixed = fixed
            self._localiser.start_in(fixed, upright)

    def problems(self, now_s: float, overloaded: set[str]) -> list[str]:
        """Why a sensor, or any, is not being mapped. We drop messages of those `overloaded`."""
        published, found = self._published, []
        found += [
            f"{name} has sent nothing yet." for name in self._named if name not in self._heard
        ]
        if not (self._named or any(stream.kind == s.CLOUD for stream in self.streams)):
            found += [s.LIVOX for kind in published.values() if s.is_a(kind, "CustomMsg")][:1]
        if not (self.streams or found):
            silent = [
                name
                for name, kind in published.items()
                if self._is_worth_hearing(name, kind) and name not in self._heard
            ]
            found.append(
                "No depth image, point cloud or laser scan has come"
                + (f"; nothing arrives on {', '.join(silent[:8])}." if silent else ".")
            )
        for stream in self.streams:
            faults = self._pulses[stream.topic].faults(now_s, stream.topic in overloaded)
            found += [f"{stream.topic} {fault}" for fault in faults]
            if not self._fixed and now_s > self._first_stream_s + TF_WAIT_S:
                sensor = self._settings.sensor_frame or stream.frame
                missing = self._tree.no_link(self._settings.world_frame or "odom", sensor)
                found.append(f"{stream.topic}: {missing}")
        return found

"""A bag as a recording: a survey settles what to use, then its messages are synchronised."""

from collections.abc import Iterator

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.recordings.bag_files import BagFiles
from amodal_recon.recordings.bag_poses import BagPoses
from amodal_recon.recordings.recording import Recording
from amodal_recon.sensors import streams as s
from amodal_recon.sensors.frames import Frame, Jump
from amodal_recon.sensors.localiser import Localiser
from amodal_recon.sensors.synchroniser import Patience, Synchroniser
from amodal_recon.sensors.tally import Tally
from amodal_recon.settings import Settings


class Bag(Recording):
    def __init__(self, files: BagFiles, settings: Settings, tally: Tally) -> None:
        super().__init__("bag", tally)
        self._files, self._settings, topics = files, settings, files.topics
        self.survey.duration_s = files.end_s - files.start_s
        self.survey.topics = sorted(topics.values(), key=lambda topic: topic.name)
        for topic in topics.values():
            if s.is_a(topic.type, *s.SENSOR_TYPES, "Odometry"):
                topic.first = next(files.messages([topic.name], 20), (0, None))[1]
        self._poses = BagPoses(files, settings, tally)
        self._localiser = Localiser(self._poses.buffer, settings, tally)
        try:
            self._plan()
        except InputError as error:
            self.survey.problems.append(str(error))

    @property
    def world(self) -> str:
        return self._localiser.world

    def _plan(self) -> None:
        settings, topics, survey = self._settings, self._files.topics, self.survey
        tree = self._poses.tree
        survey.links = [f"{parent} -> {child} (static)" for parent, child in tree.static]
        survey.links += [" -> ".join(link) for link in tree.moving if link not in tree.static]
        self._streams, left_out = s.choose_streams(topics, tree, settings)
        survey.uses = {name: f"left out: {why}" for name, why in left_out.items()}
        for stream in self._streams:
            survey.uses[stream.topic] = f"fused, as a {stream.kind} in '{stream.frame}'"
            for name, role in (
                (stream.info_topic, "calibration"),
                (stream.colour_topic, "colour"),
                (stream.colour_info_topic, "calibration"),
            ):
                if name:
                    survey.uses[name] = role
        share = min(settings.duration or np.inf, survey.duration_s - settings.start)
        count = sum(topics[stream.topic].count for stream in self._streams)
        survey.frames = (
            max(round(count * share / survey.duration_s), 1) if survey.duration_s else count
        )
        if all(x.kind in s.IMAGES and not (x.info_topic or settings.camera) for x in self._streams):
            survey.problems.append(
                f"{self._streams[0].topic} has no calibration (CameraInfo): give it with "
                "--camera FILE.yaml."
            )
        fixed = self._poses.choose(self._streams)
        survey.poses, self._needs_levelling = self._poses.source, self._poses.needs_levelling
        self._localiser.start_in(fixed, upright=not self._needs_levelling)
        survey.uses |= dict.fromkeys(
            [*self._poses.static_topics, *self._poses.moving_topics], "poses"
        )

    def _read(self) -> Iterator[Frame | Jump]:
        for frame in self._synchronised():
            if self._poses.stillness and not isinstance(frame, Jump):
                self._poses.stillness.add(frame)
            yield frame

    def _synchronised(self) -> Iterator[Frame | Jump]:
        files, settings = self._files, self._settings
        synchroniser = Synchroniser(
            self._streams, self._localiser, settings, self.tally, self._poses.odometry
        )
        infos = {
            name for x in self._streams for name in (x.info_topic, x.colour_info_topic) if name
        }
        synchroniser.assembler.infos = {name: files.topics[name].first for name in infos}
        measured = {name for x in self._streams for name in (x.topic, x.colour_topic) if name}
        start_s = files.start_s + settings.start
        end_s = start_s + (settings.duration or np.inf)
        for raw in files.read({*measured, *infos, *self._poses.moving_topics}):
            if raw.time_s > end_s + Patience().most_s:
                break
            if raw.topic in measured and not start_s <= raw.time_s <= end_s:
                continue
            try:
                message = files.decode(raw)
            except InputError as error:
                self.tally.skip(raw.topic, error)
            else:
                yield from synchroniser.add(raw.topic, message, raw.time_s)
                yield from synchroniser.release(raw.time_s)
        yield from synchroniser.flush()

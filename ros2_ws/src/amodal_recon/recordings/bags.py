"""A bag as a recording: a survey settles what to use, then its messages are synchronised."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.jit import default_threads
from amodal_recon.recordings.bag_files import BagFiles
from amodal_recon.recordings.recording import FROM_FILE, ICP, STATIC, Recording
from amodal_recon.recordings.stillness import StillnessCheck
from amodal_recon.recordings.tables import read_series
from amodal_recon.sensors import streams as s
from amodal_recon.sensors.frames import Frame, Jump
from amodal_recon.sensors.headers import Message, frame_of
from amodal_recon.sensors.localiser import Localiser
from amodal_recon.sensors.odometry import LidarOdometry
from amodal_recon.sensors.synchroniser import PATIENCE_S, Synchroniser
from amodal_recon.sensors.tally import Tally
from amodal_recon.sensors.transforms import TransformBuffer, checked_row, links_in
from amodal_recon.settings import Settings

SURVEY_S = 3.0  # of tf that is always read, so that slow publishers are in the tree


class Bag(Recording):
    def __init__(self, files: BagFiles, settings: Settings, tally: Tally) -> None:
        super().__init__("bag", tally)
        self._files, self._settings, topics = files, settings, files.topics
        self.survey.duration_s = files.end_s - files.start_s
        self.survey.topics = sorted(topics.values(), key=lambda topic: topic.name)
        for topic in topics.values():
            if topic.type.rpartition("/")[2] in (*s.SENSOR_TYPES, "Odometry"):
                topic.first = next(self._messages([topic.name], 20), (0, None))[1]
        tf = [name for name, topic in topics.items() if topic.type == "tf2_msgs/msg/TFMessage"]
        self._static_topics = [name for name in tf if name.endswith("tf_static")]
        self._pose_topics = [name for name in tf if name.split("/")[-1] == "tf"]
        self._odometry: LidarOdometry | None = None
        self._stillness: StillnessCheck | None = None
        self._localiser = Localiser(self._static_tree(), settings, tally)
        try:
            self._plan()
        except InputError as error:
            self.survey.problems.append(str(error))

    @property
    def world(self) -> str:
        return self._localiser.world

    def _messages(
        self, topics: list[str], most: int | None = None
    ) -> Iterator[tuple[float, Message]]:
        for raw in islice(self._files.read(topics), most):
            with suppress(InputError):
                yield raw.time_s, self._files.decode(raw)

    def _static_tree(self) -> TransformBuffer:
        """From the whole bag: it is sent once, perhaps before the start or after a frame."""
        tree = TransformBuffer()
        for _, message in self._messages(self._static_topics):
            for link, _, *parts in links_in(message):
                with suppress(InputError):
                    tree.set_static(link, poses.from_rows(checked_row(*parts)))
        for link, (x, y, z, *angles) in self._settings.given_transforms():
            tree.set_static(link, poses.from_angles((x, y, z), *angles))
        return tree

    def _whole_tree(self) -> TransformBuffer:
        """Reads tf until every sensor has a world."""
        tree, topics, settings = TransformBuffer(), self._files.topics.values(), self._settings
        for link, pose in self._localiser.buffer.static.items():
            tree.set_static(link, pose)
        frames = {frame_of(t.first) for t in topics if s.range_kind(t)}
        worlds = [settings.world_frame] if settings.world_frame else s.WORLD_FRAMES
        for time_s, message in self._messages(self._pose_topics):
            for link, stamp_s, *parts in links_in(message):
                with suppress(InputError):
                    tree.add(link, stamp_s, checked_row(*parts))
            if time_s > self._files.start_s + SURVEY_S and all(
                any(tree.nearest(world, frame) for world in worlds) for frame in frames
            ):
                break
        return tree

    def _plan(self) -> None:
        settings, topics, survey = self._settings, self._files.topics, self.survey
        tree = self._whole_tree()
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
        if all(x.kind == s.DEPTH and not (x.info_topic or settings.camera) for x in self._streams):
            survey.problems.append(
                f"{self._streams[0].topic} has no calibration (CameraInfo): give it with "
                "--camera FILE.yaml."
            )
        self._localiser.start_in(self._choose_poses(tree), upright=not self._needs_levelling)
        survey.uses |= dict.fromkeys([*self._static_topics, *self._pose_topics], "poses")

    def _choose_poses(self, tree: TransformBuffer) -> str:
        """Settle where poses come from, and return the frame in which they are looked up."""
        asked, survey, buffer = self._settings.poses, self.survey, self._localiser.buffer
        sensor = self._settings.sensor_frame or self._streams[0].frame
        if asked not in (None, STATIC, ICP):
            survey.poses = f"the file {asked}"
            buffer.set_series((FROM_FILE, sensor), read_series(asked))
            return FROM_FILE
        frames = [self._settings.sensor_frame or stream.frame for stream in self._streams]
        if not asked and not any(tree.moves(tree.root(frame), frame) for frame in frames):
            self._use_odometry(tree, frames)
        wanted = self._settings.world_frame
        names = [wanted] if wanted else [*s.WORLD_FRAMES, "world"]
        found = [(at, frame) for n in names for frame in frames if (at := tree.nearest(n, frame))]
        if wanted and not found:
            raise InputError(f"{self._streams[0].topic}: {tree.no_link(wanted, sensor)}")
        moving = [
            (tree.root(frame), frame) for frame in frames if tree.moves(tree.root(frame), frame)
        ]
        if asked != ICP and found:
            world, sensor = found[0]
            survey.poses = survey.poses or f"tf, in '{world}'"
            buffer.at_rest = asked == STATIC
            odom = tree.nearest("odom", sensor) or world
            by_odom = [*(tree.path(world, odom) or ()), *(tree.path(odom, sensor) or ())]
            corrected = tree.moves(odom, sensor) and tree.path(world, sensor) == by_odom
            return odom if corrected else world
        others = [name for name in s.WORLD_FRAMES if tree.knows(name)]
        if not asked and others:
            raise InputError(f"{self._streams[0].topic}: {tree.no_link(others[-1], sensor)}")
        if not asked and moving and moving[0][0] not in s.BASE_FRAMES:
            survey.poses = survey.poses or f"tf, in '{moving[0][0]}'"
            self.tally.note(f"There is no map or odom frame, so the map is in '{moving[0][0]}'.")
            return moving[0][0]
        return self._without_poses(tree, sensor)

    def _without_poses(self, tree: TransformBuffer, sensor: str) -> str:
        asked, buffer = self._settings.poses, self._localiser.buffer
        lidars = [x for x in self._streams if x.kind == s.CLOUD and not x.from_camera]
        if asked == ICP or (lidars and not asked):
            clouds = lidars or [x for x in self._streams if x.kind != s.DEPTH]
            if not clouds:
                raise InputError("--poses icp needs point clouds or laser scans, not depth images.")
            self._streams.sort(key=lambda stream: stream is not clouds[0])
            self._odometry = LidarOdometry(self._settings.threads or default_threads())
            buffer.set_series((ICP, clouds[0].frame), self._odometry.series)
            self.survey.poses, self._needs_levelling = "lidar odometry (kiss-icp)", True
            return ICP
        if not asked and not tree.knows(sensor):
            icp = "" if self._streams[0].kind == s.DEPTH else "--poses icp to estimate them, "
            raise InputError(
                f"The recording has no poses for {self._streams[0].topic} (no tf or odometry): "
                f"give --poses FILE, {icp}or --poses static if the sensor stood still."
            )
        root, buffer.at_rest = tree.root(sensor), asked == STATIC
        self.survey.poses = "none: the sensor stood still"
        self._needs_levelling = root not in s.BASE_FRAMES
        if not asked:
            self.tally.note(f"There is no map or odom frame, so '{root}' is taken to stand still.")
            self._stillness = None if tree.moves(root, sensor) else StillnessCheck()
        buffer.set_static((STATIC, root), np.eye(4))
        return STATIC

    def _use_odometry(self, tree: TransformBuffer, frames: list[str]) -> None:
        """Take the link that tf lacks from an Odometry topic."""
        topics = [topic for topic in self._files.topics.values() if topic.is_a("Odometry")]
        if name := self._settings.odometry_topic:
            topics = [s.find_topic(name, self._files.topics, ("Odometry",))]
        links = {topic.name: links_in(topic.first)[0][0] for topic in topics}
        usable = [n for n, link in links.items() if any(tree.connects(link[1], f) for f in frames)]
        if links and not usable:
            (_, child), sensor = next(iter(links.values())), frames[0]
            raise InputError(f"{self._streams[0].topic}: {tree.no_link(child, sensor)}")
        usable = [name for name in usable if not tree.connects(*links[name])]
        best = (
            [n for n in usable if "filtered" in n] or [n for n in usable if n == "/odom"] or usable
        )
        if len(best) > 1:
            raise InputError(f"Choose one of {', '.join(best)} with --odometry-topic.")
        if best:
            self._pose_topics.append(best[0])
            tree.add(links[best[0]], 0, (0, 0, 0, 0, 0, 0, 1))
            self.survey.poses = f"odometry on {best[0]}"

    def _read(self) -> Iterator[Frame | Jump]:
        for frame in self._synchronised():
            if self._stillness and not isinstance(frame, Jump):
                self._stillness.add(frame)
            yield frame

    def _synchronised(self) -> Iterator[Frame | Jump]:
        files, settings = self._files, self._settings
        synchroniser = Synchroniser(
            self._streams, self._localiser, settings, self.tally, self._odometry
        )
        infos = {
            name for x in self._streams for name in (x.info_topic, x.colour_info_topic) if name
        }
        synchroniser.assembler.infos = {name: files.topics[name].first for name in infos}
        measured = {name for x in self._streams for name in (x.topic, x.colour_topic) if name}
        start_s = files.start_s + settings.start
        end_s = start_s + (settings.duration or np.inf)
        for raw in files.read({*measured, *infos, *self._pose_topics}):
            if raw.time_s > end_s + PATIENCE_S:
                break
            if raw.topic in measured and not start_s <= raw.time_s <= end_s:
                continue
            try:
                message = files.decode(raw)
            except InputError as error:
                self.tally.skip(raw.topic, error)
            else:
                yield from synchroniser.add(raw.topic, message, raw.time_s)
        yield from synchroniser.flush()

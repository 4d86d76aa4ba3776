"""Settles where a bag's poses come from: tf, odometry, a file, ICP, or standing still."""

from contextlib import suppress

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.jit import default_threads
from amodal_recon.recordings.bag_files import BagFiles
from amodal_recon.recordings.recording import FROM_FILE, ICP, STATIC
from amodal_recon.recordings.stillness import StillnessCheck
from amodal_recon.recordings.tables import read_series
from amodal_recon.sensors import streams as s
from amodal_recon.sensors.headers import frame_of
from amodal_recon.sensors.localiser import add_given_transforms, find_world
from amodal_recon.sensors.odometry import LidarOdometry
from amodal_recon.sensors.tally import Tally
from amodal_recon.sensors.transforms import Link, TransformBuffer, checked_row, links_in, plain_name
from amodal_recon.settings import Settings

SURVEY_S = 3.0  # of tf that is always read, so that slow publishers are in the tree


class BagPoses:
    def __init__(self, files: BagFiles, settings: Settings, tally: Tally) -> None:
        self._files, self._settings, self._tally = files, settings, tally
        tf = [
            name for name, topic in files.topics.items() if topic.type == "tf2_msgs/msg/TFMessage"
        ]
        self.static_topics = [name for name in tf if name.endswith("tf_static")]
        self.moving_topics = [name for name in tf if name.split("/")[-1] == "tf"]
        self.buffer = self._static_tree()  # to replay into
        self.tree = self._whole_tree()  # to plan from
        self.source, self.needs_levelling = "", False
        self.odometry: LidarOdometry | None = None
        self.stillness: StillnessCheck | None = None

    def _static_tree(self) -> TransformBuffer:
        """From the whole bag: it is sent once, perhaps before the start or after a frame."""
        tree = TransformBuffer()
        for _, message in self._files.messages(self.static_topics):
            for link, _, *parts in links_in(message):
                with suppress(InputError):
                    tree.set_static(link, poses.from_rows(checked_row(*parts)))
        add_given_transforms(tree, self._settings)
        return tree

    def _whole_tree(self) -> TransformBuffer:
        """Reads tf until every sensor has a world."""
        tree, topics, settings = TransformBuffer(), self._files.topics.values(), self._settings
        for link, pose in self.buffer.static.items():
            tree.set_static(link, pose)
        frames = {frame_of(t.first) for t in topics if s.range_kind(t)}
        worlds = [settings.world_frame] if settings.world_frame else s.WORLD_FRAMES
        steady: dict[Link, tuple[float, ...] | None] = {}
        for time_s, message in self._files.messages(self.moving_topics):
            for link, stamp_s, *parts in links_in(message):
                with suppress(InputError):
                    tree.add(link, stamp_s, row := checked_row(*parts))
                    steady[link] = row if steady.get(link, row) == row else None
            if time_s > self._files.start_s + SURVEY_S and all(
                any(tree.nearest(world, frame) for world in worlds) for frame in frames
            ):
                return tree
        # ROS 1 repeats fixed links on /tf, and they must not pass for the robot's motion.
        for link, fixed in steady.items():
            if fixed and link not in tree.static and plain_name(link[0]) not in s.WORLD_FRAMES:
                tree.set_static(link, poses.from_rows(fixed))
                self.buffer.set_static(link, poses.from_rows(fixed))
        return tree

    def choose(self, streams: list[s.Stream]) -> str:
        """Settle where poses come from, and return the frame in which they are looked up.

        For lidar odometry, the stream that drives it is moved to the front.
        """
        self._streams, tree = streams, self.tree
        asked, buffer = self._settings.poses, self.buffer
        sensor = self._settings.sensor_frame or self._streams[0].frame
        if asked not in (None, STATIC, ICP):
            self.source = f"the file {asked}"
            buffer.set_series((FROM_FILE, sensor), read_series(asked))
            return FROM_FILE
        frames = [self._settings.sensor_frame or stream.frame for stream in self._streams]
        if not asked and not self._roots_of_motion(frames):
            self._use_odometry(tree, frames)
        wanted = self._settings.world_frame
        found = find_world(tree, frames, wanted)
        if wanted and not found:
            raise InputError(f"{self._streams[0].topic}: {tree.no_link(wanted, sensor)}")
        if asked != ICP and found:
            world, fixed, sensor = found
            self.source = self.source or f"tf, in '{world}'"
            buffer.at_rest = asked == STATIC
            if not asked and not tree.moves(world, sensor):
                self.stillness = StillnessCheck()
            return fixed
        others = [name for name in s.WORLD_FRAMES if tree.knows(name)]
        if not asked and others:
            raise InputError(f"{self._streams[0].topic}: {tree.no_link(others[-1], sensor)}")
        if not asked and (roots := self._roots_of_motion(frames)):
            self.source = self.source or f"tf, in '{roots[0]}'"
            self._tally.note(f"There is no map or odom frame, so the map is in '{roots[0]}'.")
            return roots[0]
        return self._without_poses(tree, sensor)

    def _roots_of_motion(self, frames: list[str]) -> list[str]:
        """The roots in which sensors move. Under the base frame, only joints do."""
        roots = [self.tree.root(f) for f in frames if self.tree.moves(self.tree.root(f), f)]
        return [root for root in roots if plain_name(root) not in s.BASE_FRAMES]

    def _without_poses(self, tree: TransformBuffer, sensor: str) -> str:
        asked, buffer = self._settings.poses, self.buffer
        lidars = [x for x in self._streams if x.kind == s.CLOUD and not x.from_camera]
        if asked == ICP or (lidars and not asked):
            clouds = lidars or [x for x in self._streams if x.kind not in s.IMAGES]
            if not clouds:
                raise InputError("--poses icp needs point clouds or laser scans, not depth images.")
            self._streams.sort(key=lambda stream: stream is not clouds[0])
            self.odometry = LidarOdometry(self._settings.threads or default_threads())
            buffer.set_series((ICP, clouds[0].frame), self.odometry.series)
            self.source, self.needs_levelling = self.odometry.name, True
            return ICP
        if not asked and not tree.knows(sensor):
            icp = "" if self._streams[0].kind in s.IMAGES else "--poses icp to estimate them, "
            raise InputError(
                f"The recording has no poses for {self._streams[0].topic} (no tf or odometry): "
                f"give --poses FILE, {icp}or --poses static if the sensor stood still."
            )
        root, buffer.at_rest = tree.root(sensor), asked == STATIC
        self.source = "none: the sensor stood still"
        self.needs_levelling = plain_name(root) not in s.BASE_FRAMES
        if not asked:
            self._tally.note(f"There is no map or odom frame, so '{root}' is taken to stand still.")
            self.stillness = None if tree.moves(root, sensor) else StillnessCheck()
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
            self.moving_topics.append(best[0])
            tree.add(links[best[0]], 0, (0, 0, 0, 0, 0, 0, 1))
            self.source = f"odometry on {best[0]}"

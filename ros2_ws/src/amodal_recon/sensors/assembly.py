"""Turns one range message, with what belongs to it, into a posed frame."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.sensors.calibration import Calibration, from_camera_info, read_calibration
from amodal_recon.sensors.clouds import Cloud, decode_cloud, decode_scan
from amodal_recon.sensors.frames import (
    SWEEP_POSES,
    ColourFrame,
    ColourView,
    DepthFrame,
    ScanFrame,
    Sweep,
)
from amodal_recon.sensors.headers import Message, frame_of, stamp_of
from amodal_recon.sensors.images import as_depth, decode_colour, decode_depth
from amodal_recon.sensors.laser_timing import LaserTiming
from amodal_recon.sensors.localiser import Localiser
from amodal_recon.sensors.streams import SCAN, WORLD_FRAMES, Stream
from amodal_recon.sensors.tally import Tally
from amodal_recon.sensors.transforms import TooEarly, plain_name
from amodal_recon.settings import Settings

SAME_INSTANT_S = 0.04


def scan_frame(
    cloud: Cloud, stamp_s: float, poses_at: Callable[[Array], Array], sensor: str
) -> ScanFrame:
    """A cloud, with each point posed at its own time."""
    sweep = None
    if cloud.times_s is not None:
        first_s, span_s = cloud.times_s.min(), max(np.ptp(cloud.times_s), 1e-6)
        index = ((cloud.times_s - first_s) * ((SWEEP_POSES - 1) / span_s) + 0.5).astype(np.uint8)
        sweep = Sweep(poses_at(stamp_s + first_s + np.linspace(0, span_s, SWEEP_POSES)), index)
    return ScanFrame(
        stamp_s=stamp_s,
        sensor=sensor,
        pose=poses_at(np.array([stamp_s]))[0],
        points=cloud.points,
        sweep=sweep,
        rgb=cloud.rgb,
        planar=cloud.planar,
        reach_m=cloud.reach_m,
    )


class Assembler:
    """Methods raise TooEarly while a transform or a calibration may still come."""

    def __init__(self, localiser: Localiser, settings: Settings, tally: Tally) -> None:
        self.infos: dict[str, Message] = {}  # the latest CameraInfo of each topic
        self._localiser, self._settings, self._tally = localiser, settings, tally
        self._timings: dict[str, LaserTiming] = defaultdict(LaserTiming)
        self._given = read_calibration(settings.camera) if settings.camera else None

    def decode(self, stream: Stream, message: Message) -> Cloud:
        if stream.kind == SCAN:
            return decode_scan(message, self._settings.clear_no_return)
        return decode_cloud(message)

    def depth(self, stream: Stream, message: Message, stamp_s: float) -> DepthFrame:
        pose = self._optical_pose(frame_of(message), stamp_s)
        calibration = self._given or self._calibration(stream.topic, stream.info_topic)
        settings = self._settings
        depth, unit = as_depth(
            decode_depth(message), settings.depth_scale, settings.clear_no_return
        )
        depth, camera = calibration.rectify(depth, is_depth=True)
        return DepthFrame(
            stamp_s=stamp_s,
            sensor=stream.topic,
            pose=pose,
            depth=depth,
            metres_per_unit=unit,
            camera=camera,
        )

    def lone_colour(self, stream: Stream, message: Message, stamp_s: float) -> ColourFrame:
        pose = self._optical_pose(frame_of(message), stamp_s)
        calibration = self._given or self._calibration(stream.topic, stream.info_topic)
        view = ColourView(*calibration.rectify(decode_colour(message), is_depth=False), pose)
        return ColourFrame(stamp_s=stamp_s, sensor=stream.topic, pose=pose, colour=view)

    def scan(self, stream: Stream, cloud: Cloud, frame: str, stamp_s: float) -> ScanFrame:
        localiser, origin = self._localiser, self._settings.sensor_frame
        if origin and origin != frame and not cloud.planar:
            sensor_from_cloud = localiser.buffer.lookup(origin, frame, np.array([stamp_s]))[0]
            # Whoever moved the cloud has dealt with its motion, or has made that impossible.
            cloud = Cloud(poses.transform(sensor_from_cloud, cloud.points), rgb=cloud.rgb)
            frame = origin
        elif plain_name(frame) in WORLD_FRAMES or frame == localiser.fixed:
            raise InputError(
                f"the cloud is already in '{frame}': say where its rays start with --sensor-frame."
            )
        turned = stream.from_camera and self._settings.body_axes
        axes = poses.BODY_FROM_OPTICAL if turned else np.eye(4)

        def poses_at(stamps_s: Array) -> Array:
            return localiser.look_up(frame, stamps_s) @ axes

        if cloud.planar and localiser.buffer.moves(localiser.fixed, frame):
            timing = self._timings[stream.topic]
            cloud = timing.correct(cloud, stamp_s, poses_at)
            if timing.shift_s or timing.reversed:
                self._tally.note(f"The beam times of {stream.topic} were off, and were corrected.")
        scan = scan_frame(cloud, stamp_s, poses_at, stream.topic)
        scan.from_camera = stream.from_camera
        return scan

    def colour(self, stream: Stream, message: Message, stamp_s: float) -> ColourView | None:
        """None if it cannot be used: depth never waits for colour."""
        assert stream.colour_topic
        try:
            try:
                pose = self._optical_pose(frame_of(message), stamp_of(message))
            except InputError:
                if abs(stamp_of(message) - stamp_s) > SAME_INSTANT_S:
                    return None
                pose = self._optical_pose(frame_of(message), stamp_s)
            if stream.colour_info_topic or frame_of(message) != stream.frame:
                calibration = self._calibration(stream.colour_topic, stream.colour_info_topic)
            else:  # depth that is registered to this image shares its calibration
                calibration = self._given or self._calibration(stream.topic, stream.info_topic)
            return ColourView(*calibration.rectify(decode_colour(message), is_depth=False), pose)
        except InputError as error:
            self._tally.note(f"Colour from {stream.colour_topic} was not always used: {error}")
            return None

    def _calibration(self, image_topic: str, info_topic: str | None) -> Calibration:
        if info_topic not in self.infos:
            raise (TooEarly if info_topic else InputError)(
                "it has no CameraInfo: give its calibration with --camera FILE.yaml."
            )
        return from_camera_info(self.infos[info_topic], rectified="rect" in image_topic)

    def _optical_pose(self, frame: str, stamp_s: float) -> Array:
        pose, localiser = self._localiser.look_up(frame, np.array([stamp_s]))[0], self._localiser
        turned = self._settings.body_axes
        if turned is None and "optical" not in frame and localiser.is_upright:
            # An optical frame with z up and y level would be a camera on its side, facing the sky.
            turned = pose[2, 2] > 0.5 and abs(pose[2, 1]) < 0.2
            if turned:
                self._tally.note(f"'{frame}' has body axes, so its images look along its x axis.")
        return pose @ poses.BODY_FROM_OPTICAL if turned else pose

"""Chooses what to fuse: one topic for each physical sensor, with its calibration and colour."""

import re
from dataclasses import dataclass, field
from itertools import takewhile

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.sensors.headers import Message, frame_of
from amodal_recon.sensors.images import DEPTH_TYPES, encoding_of, is_colour
from amodal_recon.sensors.transforms import TransformBuffer, plain_name
from amodal_recon.settings import Settings

DEPTH, CLOUD, SCAN = "depth image", "point cloud", "laser scan"  # in order of preference
COLOUR = "colour image"  # a stream only when it is named
IMAGES = (DEPTH, COLOUR)
IMAGE_TYPES = ("Image", "CompressedImage")
SENSOR_TYPES = (*IMAGE_TYPES, "CameraInfo", "PointCloud2", "LaserScan")
WORLD_FRAMES, BASE_FRAMES = ("map", "odom"), ("base_footprint", "base_link")
SAME_PLACE_M = 0.08
OWN_FRAME = "amodal:"  # starts the frame_id of the clouds that our nodes exchange
LIVOX = "The lidar sends Livox's CustomMsg: set `xfer_format: 0` in its driver for PointCloud2."
MADE_BY_A_MAPPER = re.compile(
    r"(^|/)amodal/|costmap|voxel_(grid|marked|unknown)|clearing_endpoints|cost_cloud|octomap|"
    r"nvblox|rtabmap|collision_(monitor|points)|(^|[/_])(sub|local|global)?map($|[/_])"
)
_NOT_DEPTH = re.compile(r"(^|[/_])(ir|infra\w*|nearir|conf\w*|disparity|amplitude|thermal)($|[/_])")
_LIDAR_IMAGE = re.compile(r"(range|signal|reflec\w*|intensity|noise)_image")


def is_a(kind: str, *names: str) -> bool:
    """Whether a type such as sensor_msgs/msg/Image has one of these names."""
    return kind.rpartition("/")[2] in names


def is_measurement(kind: str) -> bool:
    return is_a(kind, *SENSOR_TYPES) and not is_a(kind, "CameraInfo")


@dataclass
class Topic:
    name: str
    type: str  # such as sensor_msgs/msg/Image
    count: int = 0  # of its messages in a bag; live, in a second, and 0 once it has no publisher
    first: Message = field(default=None, repr=False)  # read for sensor types only

    def is_a(self, *types: str) -> bool:
        return self.first is not None and is_a(self.type, *types)


@dataclass
class Stream:
    topic: str
    kind: str
    frame: str
    from_camera: bool
    info_topic: str | None = None
    colour_topic: str | None = None
    colour_info_topic: str | None = None

    def topics(self) -> list[str]:
        names = self.topic, self.info_topic, self.colour_topic, self.colour_info_topic
        return [name for name in names if name]


def choose_streams(
    topics: dict[str, Topic], buffer: TransformBuffer, settings: Settings
) -> tuple[list[Stream], dict[str, str]]:
    """The streams, the best first; and why each other range topic is left out."""
    if settings.topics:
        return [_named_stream(name, topics, settings) for name in settings.topics], {}
    left_out, candidates = {}, []
    for topic in topics.values():
        if kind := range_kind(topic):
            ours = frame_of(topic.first).startswith(OWN_FRAME)
            if ours or (kind != DEPTH and MADE_BY_A_MAPPER.search(topic.name.lower())):
                left_out[topic.name] = "made by a mapper or planner, not by a sensor"
            else:
                candidates.append(_stream(topic, kind, topics, settings))
    if not candidates:
        if any(topic.type.endswith("CustomMsg") for topic in topics.values()):
            raise InputError(LIVOX)
        raise InputError(
            "The recording has no depth image, point cloud or laser scan from a sensor: "
            "`amodal-recon inspect` lists its topics, and --topics names one. A colour camera "
            "alone needs --topics and --completer volfill."
        )
    chosen: list[Stream] = []
    for stream in sorted(candidates, key=lambda s: _preference(s, topics[s.topic], settings)):
        twin = next((s for s in chosen if _same_sensor(s, stream, topics, buffer)), None)
        if twin:
            left_out[stream.topic] = f"the same sensor as {twin.topic}"
        elif chosen and _is_processed(stream) and not _is_processed(chosen[0]):
            left_out[stream.topic] = f"in '{stream.frame}', so processed from another topic"
        else:
            chosen.append(stream)
    return chosen, left_out


def find_topic(name: str, topics: dict[str, Topic], types: tuple[str, ...]) -> Topic:
    usable = {key.strip("/"): topic for key, topic in topics.items() if topic.is_a(*types)}
    if name.strip("/") not in usable:
        choices = ", ".join(topic.name for topic in usable.values()) or "none"
        raise InputError(f"{name} is not a topic of the right type with messages; use: {choices}.")
    return usable[name.strip("/")]


def _named_stream(name: str, topics: dict[str, Topic], settings: Settings) -> Stream:
    topic = find_topic(name, topics, (*IMAGE_TYPES, "PointCloud2", "LaserScan"))
    if topic.is_a(*IMAGE_TYPES) and is_colour(topic.first):
        return Stream(topic.name, COLOUR, frame_of(topic.first), True, _info_for(topic, topics))
    return _stream(topic, range_kind(topic) or DEPTH, topics, settings)


def range_kind(topic: Topic) -> str | None:
    if not topic.is_a(*IMAGE_TYPES):
        return CLOUD if topic.is_a("PointCloud2") else SCAN if topic.is_a("LaserScan") else None
    name, encoding = topic.name.lower(), encoding_of(topic.first)
    if _NOT_DEPTH.search(name) or _LIDAR_IMAGE.search(name) or encoding not in DEPTH_TYPES:
        return None
    return DEPTH if encoding != "mono16" or "depth" in name else None


def _stream(topic: Topic, kind: str, topics: dict[str, Topic], settings: Settings) -> Stream:
    frame = frame_of(topic.first)
    camera = re.search(r"optical|depth|camera|rgbd|zed|kinect", f"{frame} {topic.name}".lower())
    stream = Stream(topic.name, kind, frame, kind == DEPTH or (kind == CLOUD and bool(camera)))
    if kind == DEPTH:
        stream.info_topic = _info_for(topic, topics)
    if settings.colour_topic:
        colour: Topic | None = find_topic(settings.colour_topic, topics, IMAGE_TYPES)
    else:
        colour = _colour_for(topic, topics) if kind == DEPTH else None
    if colour:
        stream.colour_topic, stream.colour_info_topic = colour.name, _info_for(colour, topics)
    return stream


def _shared_names(a: str, b: str) -> int:
    pairs = zip(a.strip("/").split("/"), b.strip("/").split("/"), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))


def _info_for(image: Topic, topics: dict[str, Topic]) -> str | None:
    """The CameraInfo beside or above the image topic, or else one in its frame."""
    scored = []
    for info in (topic for topic in topics.values() if topic.is_a("CameraInfo")):
        shared = _shared_names(info.name, image.name)
        beside = shared >= info.name.replace("/info/", "/").strip("/").count("/")
        same_frame = frame_of(info.first) == frame_of(image.first) != ""
        if beside or same_frame:
            scored.append((beside, shared, same_frame, info.name))
    return max(scored)[-1] if scored else None


def _colour_for(depth: Topic, topics: dict[str, Topic]) -> Topic | None:
    scored = []
    for image in (t for t in topics.values() if t.is_a(*IMAGE_TYPES) and t is not depth):
        encoding, name = encoding_of(image.first), image.name.lower()
        shared = _shared_names(image.name, depth.name)
        same_frame = frame_of(image.first) == frame_of(depth.first)
        grey = encoding.startswith(("mono", "8uc1"))
        foreign = encoding in DEPTH_TYPES or _NOT_DEPTH.search(name) or "depth" in name.split("/")
        if not foreign and (same_frame or (shared and not grey)):
            calibrated, raw = bool(_info_for(image, topics)), image.is_a("Image")
            scored.append((shared, not grey, calibrated, same_frame, raw, image.name))
    return topics[max(scored)[-1]] if scored else None


def _is_processed(stream: Stream) -> bool:
    return plain_name(stream.frame) in (*WORLD_FRAMES, *BASE_FRAMES)


def _preference(stream: Stream, topic: Topic, settings: Settings) -> tuple[object, ...]:
    name = topic.name.lower()
    uncalibrated = stream.kind == DEPTH and not (stream.info_topic or settings.camera)
    points = topic.first.width * topic.first.height if stream.kind == CLOUD else 1
    return (
        not topic.count,
        uncalibrated,
        _is_processed(stream),
        (DEPTH, CLOUD, SCAN).index(stream.kind),
        -round(np.log2(1 + points * topic.count)),  # not a throttled or thinned copy
        topic.is_a("CompressedImage"),
        "aligned" in name or "registered" in name,  # these lose the edge of the view
        "filter" not in name,  # a filter takes out the robot's own body
        name,
    )


def _same_sensor(a: Stream, b: Stream, topics: dict[str, Topic], buffer: TransformBuffer) -> bool:
    if a.frame == b.frame:
        return True
    if not buffer.connects(a.frame, b.frame):
        return False
    a_from_b = buffer.held(a.frame, b.frame, np.inf)
    if np.linalg.norm(a_from_b[:3, 3]) > SAME_PLACE_M:
        return False
    if a.kind == b.kind:  # two cameras side by side that look different ways are two sensors
        return bool(np.trace(a_from_b[:3, :3]) > 2.97) or _shared_names(a.topic, b.topic) > 1
    if SCAN in (a.kind, b.kind) and (a.from_camera or b.from_camera):
        scan = topics[(a if a.kind == SCAN else b).topic].first
        return bool(abs(scan.angle_max - scan.angle_min) < 2.2)  # no wider than a camera's view
    return a.from_camera == b.from_camera

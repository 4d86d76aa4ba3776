"""Real ROS messages and bag files, made with rosbags."""

import struct
from itertools import groupby

import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from amodal_recon.geometry import poses

STORE = get_typestore(Stores.ROS2_HUMBLE)
EPOCH_S = 1_700_000_000
FIELD_TYPES = {"i1": 1, "u1": 2, "i2": 3, "u2": 4, "i4": 5, "u4": 6, "f4": 7, "f8": 8}


def make(name, *values, **fields):
    return STORE.types[name.replace("/", "/msg/")](*values, **fields)


def header(frame, time_s=0.0):
    seconds, nanoseconds = divmod(round(time_s * 1e9), 10**9)
    stamp = make("builtin_interfaces/Time", EPOCH_S + seconds, nanoseconds)
    return make("std_msgs/Header", stamp, frame)


def image(pixels, encoding, frame="camera", time_s=0.0, padding=0, height=None):
    rows = np.ascontiguousarray(pixels).view(np.uint8).reshape(len(pixels), -1)
    rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=77)
    size = height or len(pixels), pixels.shape[1]
    big = int(pixels.dtype.byteorder == ">")
    fields = (*size, encoding, big, rows.shape[1], rows.ravel())
    return make("sensor_msgs/Image", header(frame, time_s), *fields)


def compressed(data, form, frame="camera", time_s=0.0):
    data = np.frombuffer(data, np.uint8)
    return make("sensor_msgs/CompressedImage", header(frame, time_s), form, data)


def png(pixels):
    return cv2.imencode(".png", pixels)[1].tobytes()


def rvl(pixels):
    numbers, last = [], 0
    runs = [list(run) for _, run in groupby(pixels.ravel().tolist(), bool)]
    runs = [[]] * bool(runs[0][0]) + runs + [[]]
    for zeros, values in zip(runs[::2], runs[1::2], strict=False):
        numbers += [len(zeros), len(values)]
        for value in values:
            numbers.append(2 * (value - last) if value >= last else 2 * (last - value) - 1)
            last = value
    digits = ""
    for octal in (f"{number:o}"[::-1] for number in numbers):
        digits += "".join(f"{int(digit) + 8:x}" for digit in octal[:-1]) + octal[-1]
    words = np.frombuffer(bytes.fromhex(digits + "0" * (-len(digits) % 8)), ">u4")
    return struct.pack("<II", *pixels.shape[::-1]) + words.astype("<u4").tobytes()


def camera_info(camera, frame="camera", distortion=(), model="plumb_bob"):
    roi = make("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    k, p = camera.matrix.ravel(), np.c_[camera.matrix, np.zeros(3)].ravel()
    fields = model, np.array(distortion, float), k, np.eye(3).ravel(), p, 0, 0, roi
    return make("sensor_msgs/CameraInfo", header(frame), camera.height, camera.width, *fields)


def records(points, layout=None, **more):
    layout = layout or [(axis, "f4") for axis in "xyz"] + [(k, v.dtype) for k, v in more.items()]
    rows = np.zeros(len(points), layout)
    for name, values in (*zip("xyz", points.T, strict=True), *more.items()):
        rows[name] = values
    return rows


def cloud(rows, frame="lidar", time_s=0.0, height=1):
    fields = [
        make("sensor_msgs/PointField", name, offset, FIELD_TYPES[kind.str[1:]], 1)
        for name, (kind, offset) in rows.dtype.fields.items()
    ]
    width, step, big = len(rows) // height, rows.itemsize, rows.dtype["x"].byteorder == ">"
    rest = big, step, step * width, np.frombuffer(rows.tobytes(), np.uint8), False
    return make("sensor_msgs/PointCloud2", header(frame, time_s), height, width, fields, *rest)


def scan(ranges, frame="laser", time_s=0.0, sweep_s=0.0, span=2 * np.pi):
    count, ranges = len(ranges), np.asarray(ranges, np.float32)
    angles = -span / 2, span / 2 - span / count, span / count
    rest = sweep_s / count, sweep_s, 0.1, 12.0, ranges, np.empty(0, np.float32)
    return make("sensor_msgs/LaserScan", header(frame, time_s), *angles, *rest)


def _parts(pose, kind):
    row = poses.to_rows(pose).tolist()
    return make(f"geometry_msgs/{kind}", *row[:3]), make("geometry_msgs/Quaternion", *row[3:])


def tf(time_s, *links):
    """Each link is (parent, child, pose)."""
    stamped = [
        make(
            "geometry_msgs/TransformStamped",
            header(parent, time_s),
            child,
            make("geometry_msgs/Transform", *_parts(pose, "Vector3")),
        )
        for parent, child, pose in links
    ]
    return make("tf2_msgs/TFMessage", stamped)


def odometry(time_s, pose):
    still = make("geometry_msgs/Vector3", 0.0, 0.0, 0.0)
    twist = make("geometry_msgs/Twist", still, still)
    where = make("geometry_msgs/Pose", *_parts(pose, "Point"))
    return make(
        "nav_msgs/Odometry",
        header("odom", time_s),
        "base_link",
        make("geometry_msgs/PoseWithCovariance", where, np.zeros(36)),
        make("geometry_msgs/TwistWithCovariance", twist, np.zeros(36)),
    )


def serialised(entries):
    """(seconds, topic, type, bytes) in order of time, from what `write_bag` takes."""

    def pack(message):
        return message.__msgtype__, bytes(STORE.serialize_cdr(message, message.__msgtype__))

    packed = [entry if len(entry) == 4 else (*entry[:2], *pack(entry[2])) for entry in entries]
    return sorted(packed, key=lambda entry: entry[0])


def write_bag(path, entries, storage="mcap", compression=None):
    """`entries` are (seconds, topic, message), in any order. Storage: mcap, sqlite3 or ros1."""
    store = STORE
    if storage == "ros1":
        writer, store = rosbag1.Writer(path), get_typestore(Stores.ROS1_NOETIC)
        definition = "geometry_msgs/TransformStamped[] transforms"
        store.register(get_types_from_msg(definition, "tf2_msgs/msg/TFMessage"))
    else:
        writer = rosbag2.Writer(
            path, version=8, storage_plugin=rosbag2.StoragePlugin[storage.upper()]
        )
        if compression:
            mode = rosbag2.CompressionMode[compression.upper()]
            writer.set_compression(mode, rosbag2.CompressionFormat.ZSTD)
    connections = {}
    with writer:
        for time_s, topic, message in sorted(entries, key=lambda entry: entry[0]):
            kind = message.__msgtype__
            if topic not in connections:
                connections[topic] = writer.add_connection(topic, kind, typestore=store)
            data = STORE.serialize_cdr(message, kind)
            data = STORE.cdr_to_ros1(data, kind) if storage == "ros1" else data
            writer.write(connections[topic], EPOCH_S * 10**9 + round(time_s * 1e9), data)
    return path

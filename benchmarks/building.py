"""An endless building of identical rooms, a drive through it, and maps of many of its rooms."""

import itertools
import math
import struct
from functools import cache

import cv2
import numpy as np
from rosbags import rosbag2

import messages as m
from amodal_recon.api import Mapper, Settings, Volume, load_volume
from amodal_recon.files import read_arrays, write_arrays
from amodal_recon.geometry import poses
from amodal_recon.geometry.boxes import Box
from amodal_recon.geometry.cameras import Camera
from amodal_recon.mapping import storage
from amodal_recon.mapping.copying import crop
from amodal_recon.simulation.devices import DepthCamera, Lidar
from amodal_recon.simulation.shapes import Shape

ROOM_M, ROOM_BLOCKS, ROOM_S = 9.6, 24, 10
CAMERA = DepthCamera(Camera.with_view(640, 480, 70))
LIDARS = {
    "lidar": Lidar(64, 1954, (-25, 15)),
    "16 beams": Lidar(16, 1800),
    "small lidar": Lidar(16, 180),
    "large lidar": Lidar(128, 2250, (-22, 22)),
}
MOUNTS = {
    "camera": poses.from_angles((0, 0, 0.9), pitch=0.2),
    **dict.fromkeys(LIDARS, poses.from_angles((0, 0, 0.9))),
}


def rooms():
    """Three by three, with a doorway in each wall. The middle room starts at the origin."""
    shape = Shape().level((-ROOM_M, 2 * ROOM_M), (-ROOM_M, 2 * ROOM_M), 0.01)
    shape.level((-ROOM_M, 2 * ROOM_M), (-ROOM_M, 2 * ROOM_M), 2.62)
    for x, y in itertools.product(ROOM_M * np.arange(-1, 3), repeat=2):
        for a, b in ((0, 4.0), (5.6, ROOM_M)):
            shape.box((x - 0.07, x + 0.07), (y + a, y + b), (0, 2.62))
            shape.box((x + a, x + b), (y - 0.07, y + 0.07), (0, 2.62))
        for a, b, height in ((2, 2.2, 0.75), (6, 6.8, 0.45), (6.5, 1.2, 1.8), (1.5, 7, 0.9)):
            shape.box((x + a, x + a + 1.62), (y + b, y + b + 0.82), (0, height))
    return shape


def base_at(time_s):
    yaw = 0.3 * np.sin(4 * np.pi * time_s / ROOM_S)
    return poses.from_angles((ROOM_M * time_s / ROOM_S, ROOM_M / 2, 0.01), yaw)


def post_at(second):
    """Where a post stands for the first half of this second: two metres ahead, beside the path."""
    x = ROOM_M * second / ROOM_S + 2.02
    return x, ROOM_M / 2 + (0.32 if second % 2 else -0.52)


@cache
def frames(sensor, hz):
    """One room's worth."""
    empty, rng, seen = rooms().scene(), np.random.default_rng(0), []
    for second in range(ROOM_S):
        x, y = post_at(second)
        with_post = rooms().box((x, x + 0.2), (y, y + 0.2), (0, 1.2)).scene()
        for i in range(hz):
            time_s, scene = second + i / hz, with_post if i < hz / 2 else empty
            pose = base_at(time_s) @ MOUNTS[sensor]
            if sensor == "camera":
                seen.append(CAMERA.look(scene, pose, rng, time_s))
            else:
                end = base_at(time_s + 1 / hz) @ MOUNTS[sensor]
                seen.append(LIDARS[sensor].look(scene, pose, rng, time_s, end))
    return seen


def _packed(pixels, encoding, *header):
    """As image_transport does by default."""
    if encoding == "rgb8":
        data = cv2.imencode(".jpg", pixels[..., ::-1], (cv2.IMWRITE_JPEG_QUALITY, 95))[1]
        return m.compressed(data, "rgb8; jpeg compressed bgr8", *header)
    data = cv2.imencode(".png", pixels, (cv2.IMWRITE_PNG_COMPRESSION, 3))[1]
    return m.compressed(bytes(12) + data.tobytes(), "16UC1; compressedDepth png", *header)


@cache
def _entries(sensor, hz, is_compressed):
    entries = []
    for frame in frames(sensor, hz):
        t = frame.stamp_s
        if sensor == "camera":
            for name, encoding, pixels in (
                ("depth", "16UC1", frame.depth),
                ("color", "rgb8", frame.colour.rgb),
            ):
                topic, make = f"/camera/{name}/image_raw", _packed if is_compressed else m.image
                entries.append((t, topic, make(pixels, encoding, "camera_optical", t)))
                info = m.camera_info(CAMERA.camera, "camera_optical")
                entries.append((t, f"/camera/{name}/camera_info", info))
        else:
            lidar = LIDARS[sensor]
            times = (np.arange(lidar.columns).repeat(lidar.beams) / lidar.columns / hz).astype("f4")
            entries.append(
                (
                    t + 0.999 / hz,
                    "/points",
                    m.cloud(m.records(frame.points, time=times), "lidar", t),
                )
            )
    return m.serialised(entries)


def drive(sensor, hz, room, epoch_s, is_compressed=False):
    """Serialised messages for the drive through one room, with tf at 50 Hz, one at a time."""
    start_s = room * ROOM_S
    mount = MOUNTS[sensor] @ (poses.BODY_FROM_OPTICAL if sensor == "camera" else np.eye(4))
    links = (
        ("base_footprint", "camera_optical" if sensor == "camera" else "lidar", mount),
        ("map", "odom", np.eye(4)),
    )
    motion = [(0.0, "/tf_static", m.tf(0, *links))] + [
        (t, "/tf", m.tf(t, ("odom", "base_footprint", base_at(start_s + t))))
        for t in np.arange(0, ROOM_S, 0.02)
    ]
    for time_s, topic, kind, data in sorted(
        m.serialised(motion) + _entries(sensor, hz, is_compressed), key=lambda e: e[0]
    ):
        if topic != "/tf_static":
            at = 8 if topic == "/tf" else 4  # the stamp's seconds
            seconds = struct.unpack_from("<i", data, at)[0] - m.EPOCH_S + epoch_s + start_s
            data = b"".join([data[:at], struct.pack("<i", seconds), memoryview(data)[at + 4 :]])
        yield start_s + time_s, topic, kind, data


def write_bag(path, sensor, seconds, is_compressed=False):
    hz, topics = 30 if sensor == "camera" else 10, {}
    with rosbag2.Writer(path, version=8, storage_plugin=rosbag2.StoragePlugin.MCAP) as writer:
        for room in range(math.ceil(seconds / ROOM_S)):
            for time_s, topic, kind, data in drive(sensor, hz, room, m.EPOCH_S, is_compressed):
                if topic not in topics:
                    topics[topic] = writer.add_connection(topic, kind, typestore=m.STORE)
                if time_s < seconds:
                    writer.write(topics[topic], round((m.EPOCH_S + time_s) * 1e9), data)
    return path


@cache
def _one_room() -> Volume:
    mapper, scene, rng = (
        Mapper(Settings(voxel_size=0.05)),
        rooms().scene(),
        np.random.default_rng(0),
    )
    for x, y in itertools.product((1, 4.8, 8.6), repeat=2):
        frame = Lidar(256, 1500, (-80, 80)).look(scene, poses.from_angles((x, y, 0.9)), rng)
        frame.base, frame.base_on_ground = poses.from_angles((x, y, 0.01)), True
        mapper.add(frame)
    crop(mapper.volume, Box(0, 0, ROOM_BLOCKS, ROOM_BLOCKS), range(-2, 9))
    return mapper.volume


def write_map(path, across, along):
    """A volume file of so many rooms, each seen whole, with its ceiling."""
    storage.save_volume(_one_room(), path)
    arrays, facts = read_arrays(path, storage.FORMAT, storage.VERSION)
    places = [(x, y, 0) for y in range(across) for x in range(along)]
    many = {name: np.concatenate([values] * len(places)) for name, values in arrays.items()}
    many["cells"] += (ROOM_BLOCKS * np.repeat(places, len(arrays["cells"]), axis=0)).astype(
        np.int32
    )
    x, y = np.meshgrid(np.arange(0, along * ROOM_M, 0.2), (np.arange(across) + 0.5) * ROOM_M)
    many["track"] = np.tile([0, 0, 0.9, 0.01, 1, 0], (x.size, 1))
    many["track"][:, [0, 1, 5]] = np.c_[x.ravel(), y.ravel(), 0.2 * np.arange(x.size)]
    write_arrays(path, storage.FORMAT, storage.VERSION, many, facts)
    return path


def mapped(path, across, along) -> Volume:
    return load_volume(write_map(path, across, along))

"""Recordings as the serialised messages that a robot would publish."""

import itertools

import numpy as np
from rosbags.highlevel import AnyReader

import messages as m
from amodal_recon.api import DepthFrame, Settings, open_recording
from messages import serialised


def from_bag(path, topics=("/scan", "/tf", "/tf_static")):
    with AnyReader([path], default_typestore=m.STORE) as reader:
        rows = reader.messages([each for each in reader.connections if each.topic in topics])
        return [(1e-9 * at_ns, each.topic, each.msgtype, bytes(data)) for each, at_ns, data in rows]


def from_folder(path, hz, seconds=None):
    """Once through; or to and fro for so many seconds."""
    with open_recording(path, Settings()) as recording:
        frames = list(recording.frames())
    if seconds:
        frames = itertools.islice(itertools.cycle(frames + frames[-2:0:-1]), seconds * hz)
    entries = []
    for i, frame in enumerate(frames):
        t, is_depth = i / hz, isinstance(frame, DepthFrame)
        name = "camera_optical" if is_depth else "lidar"
        pose = m.tf(t, ("map", name, frame.pose))  # thrice, since a busy machine can lose one
        entries += [(t + late / hz, "/tf", pose) for late in (0, 0.3, 0.6)]
        if not is_depth:
            entries.append((t, "/points", m.cloud(m.records(frame.points), name, t)))
            continue
        millimetres = np.rint(frame.depth * (1000 * frame.metres_per_unit)).astype(np.uint16)
        for kind, encoding, pixels in (
            ("depth", "16UC1", millimetres),
            ("color", "rgb8", frame.colour.rgb),
        ):
            entries.append((t, f"/camera/{kind}/camera_info", m.camera_info(frame.camera, name)))
            entries.append((t, f"/camera/{kind}/image_raw", m.image(pixels, encoding, name, t)))
    return serialised(entries)

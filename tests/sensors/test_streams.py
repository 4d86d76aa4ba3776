import numpy as np
import pytest

import messages as m
from amodal_recon.api import InputError, Settings
from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.sensors.streams import Topic, choose_streams
from amodal_recon.sensors.transforms import TransformBuffer

PIXELS, CAMERA = np.zeros((4, 4), "u2"), Camera.with_view(4, 4, 60)


def cloud(frame):
    return m.cloud(m.records(np.zeros((5, 3))), frame)


def realsense(name):
    depth, colour = f"{name}_depth_optical", f"{name}_color_optical"
    return {
        f"/{name}/depth/image_rect_raw": m.image(PIXELS, "16UC1", depth),
        f"/{name}/depth/image_rect_raw/compressedDepth": m.compressed(
            b"", "16UC1; compressedDepth", depth
        ),
        f"/{name}/depth/camera_info": m.camera_info(CAMERA, depth),
        f"/{name}/depth/color/points": cloud(depth),
        f"/{name}/aligned_depth_to_color/image_raw": m.image(PIXELS, "16UC1", colour),
        f"/{name}/aligned_depth_to_color/camera_info": m.camera_info(CAMERA, colour),
        f"/{name}/color/image_raw": m.image(PIXELS, "rgb8", colour),
        f"/{name}/color/camera_info": m.camera_info(CAMERA, colour),
        f"/{name}/infra1/image_rect_raw": m.image(PIXELS, "mono16", depth),
        f"/{name}_scan": m.scan([1, 1], f"{name}_link", span=1.2),
    }


def choose(messages, **settings):
    buffer = TransformBuffer()
    for name, x, yaw in (("front", 0.03, 0), ("back", -0.03, np.pi)):
        buffer.set_static(("base_link", f"{name}_link"), poses.from_angles((x, 0, 0.3), yaw))
        for kind, y in (("depth", 0), ("color", 0.015)):
            optical = poses.from_angles((0, y, 0)) @ poses.BODY_FROM_OPTICAL
            buffer.set_static((f"{name}_link", f"{name}_{kind}_optical"), optical)
    buffer.set_static(("base_link", "laser"), poses.from_angles((0, 0, 0.35)))
    topics = {name: Topic(name, x.__msgtype__, 10, x) for name, x in messages.items()}
    return {
        stream.topic: stream for stream in choose_streams(topics, buffer, Settings(**settings))[0]
    }


def test_each_physical_sensor_is_fused_once():
    others = {
        "/scan": m.scan([1, 1]),
        "/scan_filtered": m.scan([1, 1]),
        "/amodal/predicted": cloud("elsewhere"),
        "/local_costmap/clearing_endpoints": cloud("odom"),
        "/cloud_registered": cloud("map"),
    }
    chosen = choose(realsense("front") | realsense("back") | others)
    depths = [f"/{name}/depth/image_rect_raw" for name in ("back", "front")]
    assert list(chosen) == [*depths, "/scan_filtered"]
    front = chosen[depths[1]]
    assert front.info_topic == "/front/depth/camera_info"
    assert front.colour_topic == "/front/color/image_raw"
    assert front.colour_info_topic == "/front/color/camera_info"


def test_depth_without_its_own_calibration_gives_way_to_the_cloud():
    kept = ("depth/image_rect_raw", "color/camera_info", "points")
    messages = {name: x for name, x in realsense("front").items() if name.endswith(kept)}
    assert list(choose(messages)) == ["/front/depth/color/points"]


def test_named_topics_are_used_or_the_choices_listed():
    assert list(choose(realsense("front"), topics="front_scan")) == ["/front_scan"]
    with pytest.raises(InputError, match=r"/nope is not.*/front_scan"):
        choose(realsense("front"), topics="/nope")


def test_livox_messages_are_explained():
    topics = {"/livox/lidar": Topic("/livox/lidar", "livox_ros_driver2/msg/CustomMsg", 5)}
    with pytest.raises(InputError, match="xfer_format: 0"):
        choose_streams(topics, TransformBuffer(), Settings())

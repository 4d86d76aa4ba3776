import numpy as np

import messages as m
import robots
from amodal_recon.live.intake import Intake
from amodal_recon.live.settings import MapperSettings
from amodal_recon.sensors.tally import Tally


def run(entries, gone=(), **settings):
    """The intake and its frames, with their delays. `gone` topics lose their publisher at 2 s."""
    intake, frames, published = (
        Intake(MapperSettings(**settings).resolved("/"), tally := Tally()),
        [],
        {},
    )
    for now_s, topic, message in sorted(entries, key=lambda entry: entry[0]):
        published = {**published, topic: message.__msgtype__}
        published = {k: v for k, v in published.items() if now_s < 2 or k not in gone}
        if topic in intake.announce(published) or "tf" in topic or "odom" in topic:
            ready = [
                *intake.add(topic, message.__msgtype__, message, now_s, m.EPOCH_S + now_s),
                *intake.release(now_s),
            ]
            frames += [(frame.sensor, now_s - frame.arrived_s) for frame in ready]
    return intake, frames, tally


def test_a_sensor_without_a_transform_holds_up_no_other():
    lost = robots.camera(5, frame="nowhere_optical")
    _, frames, tally = run(robots.mounts() + robots.motion(5) + robots.laser(5) + lost)
    assert len(frames) == 50 and max(delay_s for _, delay_s in frames[8:]) < 0.05
    assert "no transform links 'nowhere_optical'" in str(tally.skipped)


def test_a_sensor_is_taken_from_its_other_topic_when_one_goes():
    twin = [(t, "/cloud", message) for t, _, message in robots.lidar(4)]
    first = [entry for entry in twin if entry[0] < 1.9]
    _, frames, _ = run(
        robots.mounts() + robots.motion(4) + robots.lidar(4) + first, gone=["/cloud"]
    )
    sensors = [sensor for sensor, _ in frames]
    assert sensors[0] == "/cloud" and sensors[-1] == "/points" and 37 <= len(sensors) <= 40


def test_a_tree_without_a_world_is_used_at_its_root_only_after_a_wait():
    still = robots.laser(7, base=lambda _: np.eye(4))
    intake, frames, _ = run(robots.mounts() + still[:40])
    assert not frames and "'laser' to 'odom'" in intake.problems(4, set())[0]
    intake, frames, tally = run(robots.mounts() + still)
    assert frames and intake.world == "base_link" and "base_link" in tally.notices[0]


def test_named_topics_odometry_and_given_transforms():
    odometry = [(t, "/odom", m.odometry(t, robots.base_at(t))) for t in np.arange(0, 2.3, 0.05)]
    entries = odometry + robots.laser() + robots.lidar()
    given = {"topics": "scan, /rear_scan", "transforms": "base_link laser 0 0 0.22 1.57 0 0"}
    intake, frames, _ = run(entries, **given)
    assert [sensor for sensor, _ in frames] == ["/scan"] * 20
    assert intake.problems(2, set()) == ["/rear_scan has sent nothing yet."]


def test_it_says_why_there_is_no_sensor():
    intake = Intake(MapperSettings(), Tally())
    intake.announce({"/points": "sensor_msgs/msg/PointCloud2"})
    assert "nothing arrives on /points" in intake.problems(0, set())[0]
    assert not intake.announce({"/livox/lidar": "livox_ros_driver2/msg/CustomMsg"})
    assert "xfer_format: 0" in intake.problems(0, set())[0]


def test_a_driver_that_starts_with_a_blank_message_is_still_mapped():
    blank = (0.0, "/points", m.cloud(m.records(np.empty((0, 3))), ""))
    later = [entry for entry in robots.lidar() if entry[0] > 1]
    assert len(run([*robots.mounts(), *robots.motion(), blank, *later])[1]) == len(later)


def test_a_colour_topic_that_is_no_image_does_not_stop_mapping():
    entries = robots.mounts() + robots.motion() + robots.camera() + robots.laser()
    _, frames, tally = run(entries, colour_topic="/scan")
    assert len(frames) > 20 and "/scan is not an image" in " ".join(tally.notices)

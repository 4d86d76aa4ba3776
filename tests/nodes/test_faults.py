"""In each, the mapper keeps its map, goes on publishing, and says once what is wrong."""

import signal

import numpy as np
import pytest

import messages as m
import robots
from amodal_recon.api import load_volume
from amodal_recon.simulation.devices import Lidar
from waiting import until
from worlds import look, room

pytestmark = pytest.mark.usefixtures("ros")
DRIVE = robots.mounts() + robots.motion() + robots.laser()


def between(entries, start_s, stop_s):
    return [entry for entry in entries if start_s <= entry[0] < stop_s]


def check_it_lives(rig, view):
    wholes = len(view.wholes)
    until(lambda: len(view.wholes) > wholes)
    walls = view.cells_m(100)
    gaps_m = robots.SCENE.distance_m(np.c_[walls, np.full(len(walls), 0.22)], 0.5)
    assert len(walls) > 250 and np.quantile(gaps_m, 0.99) < 0.1 and rig.value("queued") < 250


def start(rig, **parameters):
    return rig.start("mapper", whole_period=0.5, **parameters), rig.watch("map")


def test_the_completer_is_killed_and_restarted(rig):
    rig.start("simulated_robot", wait=False)
    completer, (mapper, view) = rig.start("completer", wait=False), start(rig)
    until(lambda: rig.value("completions") > 2, 180)
    before = mapper.log.count("completer does not answer")  # a busy machine can starve it
    completer.stop(signal.SIGKILL)
    until(lambda: "completer does not answer" in rig.said())
    fused, done, wholes = rig.value("/scan fused"), rig.value("completions"), len(view.wholes)
    until(lambda: rig.value("/scan fused") > fused + 10 and len(view.wholes) > wholes)
    rig.start("completer")
    until(lambda: rig.value("completions") > done + 2 and "completer" not in rig.said())
    assert 1 <= mapper.log.count("completer does not answer") <= before + 1


def test_a_sensor_starts_late_stops_and_comes_back_with_another_qos(rig):
    entries, (mapper, view) = robots.mounts() + robots.motion(4) + robots.laser(4), start(rig)
    until(lambda: "No depth image, point cloud or laser scan" in rig.said())
    assert rig.statuses["mapper"].level == b"\x02"
    rig.play(between(entries, 0, 2))
    rig.withdraw("/scan")
    until(lambda: "/scan has been silent" in rig.said())
    check_it_lives(rig, view)
    rig.play(between(entries, 2, 9), reliable=False)
    until(lambda: rig.value("/scan fused") > 35 and "silent" not in rig.said())
    assert mapper.log.count("silent") == mapper.log.count("No depth image") == 1


def test_tf_is_missing_then_late(rig):
    mapper, view = start(rig)
    rig.play(robots.mounts() + robots.laser(1.2))
    until(lambda: "no transform links 'laser' to 'odom'" in rig.said())
    assert not view.wholes and "--" not in rig.said() and "poses" not in rig.said()
    rig.play(robots.motion(4, delay_s=1) + between(robots.laser(4), 1.3, 9))
    until(lambda: rig.value("/scan fused") >= 27)
    check_it_lives(rig, view)
    rig.play(between(robots.laser(6), 4.5, 9))  # and now it stops
    until(lambda: "after the last pose of odom -> base_link" in rig.said())
    check_it_lives(rig, view)
    assert mapper.log.count("no transform links") == 1 <= mapper.log.count("after the last") <= 2


def test_time_jumps_back(rig):
    mapper, view = start(rig)
    rig.play(robots.mounts() + robots.motion(3) + robots.laser(3), speed=2)
    for _ in range(2):
        rig.play(robots.motion(3) + robots.laser(3), speed=2)
    until(lambda: rig.value("/scan fused") >= 85)
    check_it_lives(rig, view)
    assert mapper.log.count("Time jumped back") == 1 and "behind this node's clock" in mapper.log


def test_malformed_messages(rig):
    mapper, view = start(rig)
    short = m.cloud(m.records(np.ones((50, 3))), "lidar", 1)
    short.width = 5000
    bad = [(t, "/points", short) for t in (0.5, 1.0, 1.5)] + [(1, "/amodal/guesses", short)]
    bad.append((1.0, "/scan", m.scan([1.0], "laser", 1.0)))
    bad[-1][2].range_max = np.nan
    bad.append((1.0, "/tf", m.tf(1.0, ("odom", "base_link", np.eye(4)))))
    bad[-1][2].transforms[0].transform.rotation.w = np.nan
    rig.play(DRIVE + bad)
    rig.publish("/scan", b"\x00\x01\x00\x00" + b"\xff" * 20)
    reasons = (
        "does not fit its size",
        "range_max",
        "not a LaserScan",
        "not a result",
        "not finite",
    )
    until(lambda: all(reason in mapper.log for reason in reasons))
    check_it_lives(rig, view)
    assert all(mapper.log.count(reason) == 1 for reason in reasons)
    assert rig.value("/scan fused") == 20


def test_input_at_five_times_the_rate(rig):
    points = look(Lidar(64, 1000, (-25, 15)), room(), robots.LIDAR_MOUNT[:3, 3]).points
    rows, still = m.records(points), robots.motion(30, base=lambda _: np.eye(4))[::3]
    scans = [(t, "/points", m.cloud(rows, "lidar", t)) for t in np.arange(0, 30, 0.1)]
    mapper, view = start(rig, voxel_size=0.015, threads=1)  # fine enough to be too slow anywhere
    rig.play(robots.mounts() + still + scans, speed=5)
    until(lambda: rig.value("/points dropped") and "faster than it can be fused" in mapper.log)
    ends = "/points fused", "/points dropped", "skipped"
    until(lambda: sum(map(rig.value, ends)) == rig.value("/points received"))
    until(lambda: rig.value("queued") == 0)
    assert view.at([(3.02, 0.1)]) == 100 and mapper.log.count("faster than") == 1


def test_the_save_path_is_unwritable(rig, tmp_path):
    (tmp_path / "file").write_text("mine")
    mapper, view = start(rig, save_path=str(tmp_path / "file/map"))
    rig.play(DRIVE)
    reply = rig.call("save_map")
    assert not reply.success and "Cannot write to the folder" in reply.message
    check_it_lives(rig, view)
    assert mapper.log.count("Cannot write") == 1
    assert mapper.stop() == 1 and mapper.log.count("Cannot write") == 2


def test_a_signal_saves_the_map_and_an_earlier_one_is_not_lost(rig, tmp_path):
    folder = tmp_path / "saved"
    for run, number in enumerate((signal.SIGINT, signal.SIGTERM), 1):
        mapper, _ = start(rig, save_path=str(folder))
        until(lambda run=run: run == 1 or rig.listeners("/scan") and rig.listeners("/tf"))  # noqa: RUF021
        rig.play(DRIVE)
        until(lambda: rig.value("/scan fused") > 10)
        mapper.popen.send_signal(number)
        assert mapper.stop(number) == 0
        assert len(list(folder.glob("volume*"))) == run
        assert len(load_volume(folder).surfels().points_m) > 250


@pytest.mark.parametrize(
    ("parameters", "words"),
    [
        ({"voxel_sise": 0.1}, "did you mean 'voxel_size'"),
        ({"max_range": -1}, "max_range cannot be -1"),
        ({"load_path": "/no/such/map"}, "no readable volume"),
    ],
)
def test_a_wrong_parameter_ends_in_one_sentence(rig, parameters, words):
    mapper = rig.start("mapper", wait=False, **parameters)
    assert mapper.popen.wait(120) == 1 and words in mapper.log

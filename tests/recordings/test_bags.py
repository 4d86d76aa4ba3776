"""What robots really record, from the bag to the map."""

from dataclasses import replace

import numpy as np
import pytest

import messages as m
import robots as r
from amodal_recon.api import InputError, inspect, replay
from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.simulation.devices import DepthCamera
from amodal_recon.simulation.shapes import Shape
from worlds import room

ROBOT = r.mounts() + r.motion()
SENSORS = {"camera": r.camera(), "laser": r.laser(), "lidar": r.lidar()}


@pytest.fixture
def run(tmp_path):
    def go(entries, **settings):
        return r.replayed(
            m.write_bag(tmp_path / str(len(list(tmp_path.iterdir()))), entries), **settings
        )

    return go


def standing(_):
    return np.eye(4)


@pytest.mark.parametrize("name", SENSORS)
def test_each_sensor_is_posed_at_its_own_time(run, name):
    mapper, recording = run(ROBOT + SENSORS[name])
    assert r.error_m(mapper) < 0.02
    assert recording.world == "odom" and not recording.tally.skipped and not recording.tally.notices


def test_sensors_are_fused_together_with_colour(run):
    mapper, recording = run(ROBOT + [entry for each in SENSORS.values() for entry in each])
    assert sum(use.startswith("fused") for use in recording.survey.uses.values()) == 3
    colours = mapper.volume.surfels().colours
    assert r.error_m(mapper) < 0.02 and 0.2 < np.mean(colours[:, 3] > 0) < 0.9


def test_colour_of_another_size_frame_and_time_is_reprojected(run):
    scene = room().place(Shape((0, 1, 0)).box((3, 3.01), (0, 1), (0, 2))).scene()
    device, mount = (
        DepthCamera(Camera.with_view(100, 60, 90)),
        poses.from_angles((0.1, 0.3, 0.6), 0.1),
    )
    rgb = device.look(scene, r.base_at(0.05) @ mount, r.RNG).colour.rgb
    mapper, _ = run(
        [
            *ROBOT,
            *(entry for entry in r.camera(0.3) if "depth" in entry[1] and entry[0] != 0.05),
            (0, "/tf_static", m.tf(0, ("base_link", "rgb", mount @ poses.BODY_FROM_OPTICAL))),
            (0, "/camera/rgb/camera_info", m.camera_info(device.camera, "rgb")),
            (0.1, "/camera/rgb/image", m.image(rgb, "rgb8", "rgb", 0.05)),
        ]
    )
    surfels = mapper.volume.surfels()
    green = surfels.points_m[(surfels.colours[:, 0] == 0) & (surfels.colours[:, 3] > 0)]
    np.testing.assert_allclose([green[:, 1].min(), green[:, 1].max()], [0, 1], atol=0.09)


def test_late_transforms_are_waited_for(run):
    mapper, recording = run(r.mounts(1.9) + r.motion(delay_s=1.5) + SENSORS["laser"])
    assert r.error_m(mapper) < 0.02 and not recording.tally.skipped


def test_odometry_stands_in_for_tf(run):
    odometry = [(t, "/odom", m.odometry(t, r.base_at(t))) for t, *_ in r.motion()]
    mapper, recording = run(r.mounts() + odometry + SENSORS["laser"])
    assert r.error_m(mapper) < 0.02 and recording.survey.poses == "odometry on /odom"
    two = [(t, name, x) for t, _, x in odometry for name in ("/wheels", "/visual")]
    with pytest.raises(InputError, match="--odometry-topic"):
        run(r.mounts() + two + SENSORS["laser"])
    assert r.error_m(run(r.mounts() + two + SENSORS["laser"], odometry_topic="visual")[0]) < 0.02


def test_a_tree_with_other_names_is_used_at_its_root(run):
    mapper, recording = run(r.mounts() + r.motion(parent="vicon") + SENSORS["laser"])
    assert r.error_m(mapper) < 0.02 and "'vicon'" in recording.tally.notices[0]


def test_frames_with_a_robots_prefix(run):
    offset = poses.from_angles((1, 0.3, 0), 0.35)
    links = [
        (t, "/r1/tf", m.tf(t, ("map", "r1/odom", offset if t > 1 else np.eye(4))))
        for t in np.arange(0, 2.3, 0.25)
    ]
    mapper, _ = run(r.mounts() + r.motion(parent="r1/odom") + SENSORS["laser"] + links)
    assert r.error_m(mapper, poses.invert(offset)) < 0.02


def test_laser_odometry_when_asked(run):
    def gently(time_s):
        return poses.from_angles((0.5 * time_s**2 - 1, 0, 0), 0.1 * time_s**2)

    mapper, _ = run(r.laser(base=gently), poses="icp")
    assert np.linalg.norm(mapper.trajectory()[-1, 1:4]) == pytest.approx(1.9, abs=0.15)


def test_a_broken_tree_names_the_link_and_takes_it(run):
    with pytest.raises(InputError, match=r"links 'laser' to 'odom'.*--transforms"):
        run(r.motion() + SENSORS["laser"])
    mapper, _ = run(r.motion() + SENSORS["laser"], transforms="base_link laser 0 0 0.22 1.5708 0 0")
    assert r.error_m(mapper) < 0.02


def test_a_sensor_outside_the_tree_is_counted_and_the_rest_mapped(run):
    mapper, recording = run(r.mounts()[:1] + r.motion() + SENSORS["camera"] + SENSORS["laser"])
    ((reason, count),) = recording.tally.skipped.items()
    assert count == 20 and "links 'laser'" in reason and r.error_m(mapper) < 0.02


def test_mixed_clocks_are_reported_with_their_offset(tmp_path):
    path = m.write_bag(tmp_path / "bag", ROBOT + r.laser(late_s=500))
    with pytest.raises(InputError, match=r"49\d\.\d+ s after.*use_sim_time"):
        replay(path, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("late", [False, True])
def test_a_jump_or_a_late_map_frame_doubles_no_wall(run, late):
    offset = poses.from_angles((1, 0.3, 0), 0.35)
    corrections = [
        (t, "/tf", m.tf(t, ("map", "odom", offset if t > 1 else np.eye(4))))
        for t in np.arange(1.13 if late else 0, 2.3, 0.25)
    ]
    mapper, recording = run(ROBOT + SENSORS["laser"] + SENSORS["camera"] + corrections)
    assert recording.world == "map" and r.error_m(mapper, poses.invert(offset)) < 0.02


def test_time_jumping_back_forgets_old_transforms(run):
    def other(time_s):
        return r.base_at(2 - time_s / 2)

    again = r.motion(3, base=other) + r.laser(3, other)
    first = r.mounts() + r.motion(3) + r.laser(3)
    mapper, recording = run(first + [(t + 3.5, *rest) for t, *rest in again])
    assert r.error_m(mapper) < 0.02 and len(mapper.trajectory()) == 60
    assert "Time jumped back" in recording.tally.notices[0]


def test_a_laser_that_stamps_late_is_retimed(run):
    def swerving(time_s):
        return poses.from_angles((0.2 * time_s, 0, 0), 1.2 * max(time_s - 1, 0))

    entries = r.mounts() + r.motion(3.2, base=swerving) + r.laser(3, swerving, late_s=0.15)
    mapper, recording = run(entries)
    last = mapper.volume.surfels()
    assert "beam times" in recording.tally.notices[0]
    assert np.mean(r.SCENE.distance_m(last.points_m, 0.2) < 0.05) > 0.75


def test_images_named_for_a_body_frame(run):
    mount = [(0, "/tf_static", m.tf(0, ("base_link", "camera_link", r.CAMERA_MOUNT)))]
    for settings in ({}, {"body_axes": True}):
        assert (
            r.error_m(run(mount + r.motion() + r.camera(frame="camera_link"), **settings)[0]) < 0.02
        )


def test_a_cloud_in_the_map_frame_needs_its_sensor(tmp_path, run):
    frame = r.Lidar(noise_m=0, pose_error_m=0).look(r.SCENE, r.base_at(1) @ r.LIDAR_MOUNT, r.RNG)
    cloud = m.cloud(m.records(poses.transform(frame.pose, frame.points)), "odom", 1)
    entries = [*ROBOT, (1, "/registered", cloud)]
    assert "--sensor-frame" in inspect(m.write_bag(tmp_path / "b", entries)).problems[0]
    mapper, _ = run(entries, sensor_frame="lidar")
    assert r.error_m(mapper) < 0.02
    np.testing.assert_allclose(mapper.trajectory()[0, 1:4], frame.pose[:3, 3], atol=1e-3)


def test_a_lidar_without_poses_gets_odometry_and_a_level_floor(run):
    def gently(time_s):
        return poses.from_angles((0.5 * time_s**2 - 1, 0, 0), 0.1 * time_s**2)

    mapper, recording = run(r.lidar(base=gently))
    assert recording.world == "icp" and not recording.tally.skipped
    assert mapper.trajectory()[-1, 1:4] == pytest.approx((1.9, 0, 0.8), abs=0.1)


def test_a_fixed_tree_maps_a_still_sensor_and_refuses_a_moving_one(run):
    mapper, recording = run(r.mounts() + r.camera(base=standing))
    assert r.error_m(mapper) < 0.02 and "stand still" in recording.tally.notices[0]
    with pytest.raises(InputError, match="moves, but the recording has no poses"):
        run(r.mounts() + SENSORS["camera"])


@pytest.mark.parametrize("parent", ["map", "camera_link"])
def test_a_fixed_link_repeated_on_tf_is_no_pose(run, parent):
    link = (parent, "camera_optical", poses.BODY_FROM_OPTICAL)
    topic = "/tf_static" if parent == "map" else "/tf"
    with pytest.raises(InputError, match="moves, but the recording has no poses"):
        run([(t, topic, m.tf(t, link)) for t in np.arange(0, 2.2, 0.1)] + SENSORS["camera"])


def test_poses_from_a_file(tmp_path, run):
    times = np.arange(0, 2.3, 0.05)
    rows = [poses.to_rows(r.base_at(t) @ r.LASER_MOUNT) for t in times]
    np.savetxt(tmp_path / "poses.txt", np.c_[m.EPOCH_S + times, rows])
    assert r.error_m(run(SENSORS["laser"], poses=tmp_path / "poses.txt")[0]) < 0.02


def test_a_zeroed_calibration_is_named(tmp_path):
    zeroed = m.camera_info(Camera(160, 120, 0, 0, 0, 0), "camera_optical")
    entries = [(t, name, zeroed if "info" in name else x) for t, name, x in SENSORS["camera"]]
    assert "zeroed" in inspect(m.write_bag(tmp_path / "bag", ROBOT + entries)).problems[0]


def test_bad_messages_are_counted_and_the_rest_mapped(run):
    (t, topic, cloud), *rest = SENSORS["lidar"]
    broken = m.tf(0.5, ("odom", "base_link", np.eye(4)))
    broken.transforms[0].transform.translation.x = np.nan
    bad = [(t, topic, replace(cloud, data=cloud.data[:99])), (0.5, "/tf", broken)]
    mapper, recording = run(ROBOT + bad + rest)
    assert list(recording.tally.skipped.values()) == [1] and r.error_m(mapper) < 0.02

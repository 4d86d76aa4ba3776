import numpy as np
import pytest

import corridor
import quality
from amodal_recon.api import InputError, Settings, inspect, replay

QUICK = Settings(completer="none", fit_budget=1)


@pytest.mark.parametrize(
    ("name", "frames", "least_m2"),
    [
        ("rgbd_redkitchen", 100, 20),
        ("rgbd_tum_cabinet", 58, 30),
        ("rgbd_tum_fr1_rpy", 46, 30),
        ("lidar_hall", 6, 400),
        ("lidar_kitti00", 6, 1000),
        ("bags/ouster_os1", 2, 25),
    ],
)
def test_recordings_map_as_they_are(data, tmp_path, name, frames, least_m2):
    report = replay(data / name, tmp_path, QUICK)
    assert sum(report.frames.values()) == frames and report.surface_m2["observed"] > least_m2


@pytest.mark.parametrize("name", ["jsk_watercan", "laser_people", "realsense", "spot"])
def test_other_bags_name_what_they_lack_and_map_with_it(data, tmp_path, name):
    with pytest.raises(InputError, match="--poses") as error:
        replay(data / "bags" / name, tmp_path, QUICK)
    assert ("--camera" in str(error.value)) == (name == "spot")
    assert inspect(data / "bags" / name).problems
    camera = tmp_path / "camera.yaml"
    camera.write_text(
        "image_width: 424\nimage_height: 240\ncamera_matrix: {data: [215,0,212,0,215,120,0,0,1]}"
    )
    settings = Settings(completer="none", poses="static", camera=camera if name == "spot" else None)
    assert replay(data / "bags" / name, tmp_path, settings).cells["occupied"] > 10


def test_the_corridor_matches_its_published_map(data):
    result = corridor.measure(data)
    assert result["ours"]["right"] >= 0.7 and result["path free"] >= 0.99
    assert result["ours"]["wall cells found"] >= result["log-odds"]["wall cells found"]


def test_the_road_is_free(data):
    assert quality.kitti_road(data) > 0.98


def test_lidar_odometry_follows_the_given_poses(data, tmp_path):
    replay(data / "lidar_kitti00", tmp_path, Settings(completer="none", poses="icp", fit_budget=0))
    ours, given = (
        np.loadtxt(tmp_path / "trajectory.txt"),
        np.loadtxt(data / "lidar_kitti00/poses.txt"),
    )
    np.testing.assert_allclose(ours[:, 1:4], given[:, 1:4], atol=0.15)

import struct
from contextlib import suppress

import cv2
import numpy as np
import pytest
import yaml
from plyfile import PlyData, PlyElement

import messages as m
import robots as r
from amodal_recon.api import InputError
from amodal_recon.geometry import poses
from amodal_recon.recordings.cloud_files import read_cloud
from amodal_recon.recordings.tables import read_list, read_poses
from worlds import EXACT_CAMERA

ROWS = np.array(
    [[1700000000.5, 1.5, -2, 0.25, 0, 0, 0.6, 0.8], [1700000001, 2, -2, 0.5, 0, 0, 0, 1]]
)
CLEAN = "".join(" ".join(map(str, row)) + "\n" for row in ROWS)
POINTS = np.arange(30, dtype="f4").reshape(10, 3)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n\r\n"),
        "Poses of run 3\nTIME,X,Y,Z,QX,QY,QZ,QW\n" + CLEAN.replace(" ", ", "),
        CLEAN.replace(" ", ";").replace(".", ",") + ";;;\n",
        CLEAN.replace(" ", "\t").replace("00.5", "00500000000").replace("01.0", "01000000000"),
        "#timestamp [ns],p_x [m],p_y [m],p_z [m],q_w [],q_x [],q_y [],q_z []\n"
        "1700000000500000000,1.5,-2,0.25,0.8,0,0,0.6\n1700000001000000000,2,-2,0.5,1,0,0,0",
    ],
)
def test_pose_files_as_people_save_them(tmp_path, text):
    (tmp_path / "p").write_bytes(text.encode())
    np.testing.assert_allclose(np.column_stack(read_poses(tmp_path / "p")), ROWS, rtol=1e-14)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no rows"),
        ("1 2 3\n", "3 columns"),
        (CLEAN + "1 2\n", "line 3"),
        ("x" + CLEAN, "line 1"),
        ("1 " * 8, "unit"),
    ],
)
def test_bad_pose_files_name_the_cause(tmp_path, text, words):
    (tmp_path / "p").write_text(text)
    with pytest.raises(InputError, match=words):
        read_poses(tmp_path / "p")


def test_lists_take_spaces_backslashes_and_any_order(tmp_path):
    (tmp_path / "list").write_text('stamp,file\n2,"my depth\\b.png"\n1.5,a.png\n')
    stamps, files = read_list(tmp_path / "list")
    assert stamps.tolist() == [1.5, 2] and files == [
        tmp_path / "a.png",
        tmp_path / "my depth/b.png",
    ]


def pcd(layout, body, count=10):
    head = "# .PCD\nFIELDS x y z _ i\nSIZE 4 4 4 1 2\nTYPE F F F U U\nCOUNT 1 1 1 2 1\n"
    return f"{head}WIDTH {count}\nHEIGHT 1\nPOINTS {count}\nDATA {layout}\n".encode() + body


def lzf_columns():
    """Literal runs for the points, then a byte and an overlapping copy for 40 zeros."""
    columns = POINTS.T.tobytes()
    packed = b"".join(b"\x13" + columns[i : i + 20] for i in range(0, 120, 20)) + b"\0\0\xe0\x1e\0"
    return struct.pack("<II", len(packed), 160) + packed


CLOUDS = {
    "a.bin": np.c_[POINTS, POINTS[:, 0]].tobytes(),
    "b.pcd": pcd("binary", np.c_[POINTS, POINTS[:, 0]].tobytes()),
    "c.PCD": pcd("ascii", "".join(f"{x} {y} {z} 0 0 7\r\n" for x, y, z in POINTS).encode()),
    "d.pcd": pcd("binary_compressed", lzf_columns()),
}


@pytest.mark.parametrize("name", CLOUDS)
def test_cloud_files_whole_and_damaged(tmp_path, name, rng):
    path = tmp_path / name
    path.write_bytes(CLOUDS[name])
    assert np.array_equal(read_cloud(path, 0).points, POINTS)
    path.write_bytes(CLOUDS[name][:-9])
    with pytest.raises(InputError, match="cut short"):
        read_cloud(path, 0)
    for _ in range(300):
        data = np.frombuffer(CLOUDS[name], np.uint8).copy()
        data[rng.integers(len(data), size=2)] = rng.integers(128, size=2)
        path.write_bytes(data)
        with suppress(InputError):
            assert read_cloud(path, 0).points.shape[1] == 3


def scans(folder, suffix):
    folder.mkdir(parents=True)
    path = np.array([r.base_at(t) @ r.LIDAR_MOUNT for t in np.arange(11) / 5])
    for i, pose in enumerate(path):
        points = r.Lidar(columns=200, noise_m=0.002).look(r.SCENE, pose, r.RNG).points
        if suffix == "bin":
            np.c_[points, points[:, 0]].tofile(folder / f"{i}.bin")
        else:
            PlyData([PlyElement.describe(m.records(points), "vertex")]).write(folder / f"{i}.ply")
    return path


def test_a_ply_folder_with_one_pose_for_each_scan(tmp_path):
    path = scans(tmp_path / "scans", "ply")
    np.savetxt(tmp_path / "poses.txt", np.c_[50 + np.arange(11), poses.to_rows(path)])
    assert r.error_m(r.replayed(tmp_path)[0]) < 0.02
    (tmp_path / "scans/3.ply").unlink()
    with pytest.raises(InputError, match="11 poses for 10 frames"):
        r.replayed(tmp_path)


def test_kitti_camera_poses_need_their_calibration(tmp_path):
    path, mount = scans(tmp_path / "velodyne", "bin"), poses.invert(poses.BODY_FROM_OPTICAL)
    in_camera = mount @ poses.invert(path[0]) @ path @ poses.invert(mount)
    np.savetxt(tmp_path / "poses.txt", in_camera[:, :3].reshape(-1, 12))
    with pytest.raises(InputError, match=r"calib\.txt"):
        r.replayed(tmp_path)
    (tmp_path / "calib.txt").write_text("Tr: " + " ".join(map(str, mount[:3].ravel())))
    assert r.error_m(r.replayed(tmp_path)[0], path[0]) < 0.02


@pytest.fixture
def tum(tmp_path):
    frames = [EXACT_CAMERA.look(r.SCENE, r.base_at(t) @ r.CAMERA_MOUNT, r.RNG) for t in range(3)]
    for i, frame in enumerate(frames):
        cv2.imwrite(str(tmp_path / f"{i}.png"), frame.depth * 5)
    (tmp_path / "depth.txt").write_text("".join(f"{i} {i}.png\n" for i in range(3)))
    path = np.array([frame.pose for frame in frames])
    np.savetxt(tmp_path / "groundtruth.txt", np.c_[range(3), poses.to_rows(path)])
    matrix = {"data": EXACT_CAMERA.camera.matrix.ravel().tolist()}
    calibration = {"image_width": 160, "image_height": 120, "camera_matrix": matrix}
    (tmp_path / "camera.yaml").write_text(yaml.safe_dump(calibration))
    return tmp_path, path


def test_a_tum_folder_with_a_missing_image(tum):
    (tum[0] / "1.png").unlink()
    mapper, recording = r.replayed(tum[0])
    assert r.error_m(mapper) < 0.02 and list(recording.tally.skipped.values()) == [1]


def test_poses_that_start_in_the_first_camera_are_levelled(tum):
    folder, path = tum
    rows = poses.to_rows(poses.invert(path[0]) @ path)
    np.savetxt(folder / "groundtruth.txt", np.c_[range(3), rows])
    assert r.error_m(r.replayed(folder)[0], poses.from_angles((-0.4, 0, 0))) < 0.03


@pytest.mark.parametrize(
    ("name", "option"), [("camera.yaml", "--camera"), ("groundtruth.txt", "--poses")]
)
def test_what_a_tum_folder_lacks_is_named(tum, name, option):
    (tum[0] / name).unlink()
    with pytest.raises(InputError, match=option):
        r.replayed(tum[0])

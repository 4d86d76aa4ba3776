"""Damaged and oversized input, and saves that do not finish."""

import json
import os
import resource
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
import pytest

import messages as m
import robots
from amodal_recon import api
from amodal_recon.api import InputError, Settings
from amodal_recon.geometry import poses
from amodal_recon.recordings import recording
from amodal_recon.sensors.calibration import read_calibration
from amodal_recon.sensors.clouds import decode_cloud
from amodal_recon.sensors.images import decode_colour
from filming import walk, write_folder
from waiting import until
from worlds import contents, mapped, patch, room, turn_around

PLAIN = Settings(completer="none")
ROUGH = api.VideoSettings(priors="classical", steps_a_frame=1, paths="none", splats=1000)


def test_damaged_input_is_refused_or_harmless():
    words = sys.executable, Path(__file__).with_name("fuzzing.py"), "150", "2"
    done = subprocess.run(words, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr[-4000:]
    used = json.loads(done.stdout)
    assert len(used) == 5 and all(10 < count < 140 for count in used.values())


def test_layouts_that_would_read_past_the_data_are_refused():
    empty, beyond = (m.cloud(m.records(np.ones((5, 3)))) for _ in range(2))
    empty.data, beyond.fields[0].offset = empty.data[:0], 2**31 - 1
    for message in (empty, beyond):
        with pytest.raises(InputError, match="does not fit"):
            decode_cloud(message)


def test_a_huge_jpeg_is_refused_by_its_header():
    data = bytearray(cv2.imencode(".jpg", np.zeros((8, 8, 3), "u1"))[1])
    for side in (9000, 30_000):
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, side, side)
        with pytest.raises(InputError, match="8192 pixels"):
            decode_colour(m.compressed(bytes(data), "jpeg"))


def test_a_huge_ply_is_refused_by_its_header(tmp_path):
    path = tmp_path / "a.ply"
    path.write_text("ply\nformat ascii 1.0\nelement vertex 40000000\nend_header\n")
    with pytest.raises(InputError, match="over the limit"):
        api.fit(path)


def test_too_many_frames_or_too_wide_a_path_is_refused_at_the_start(tmp_path, monkeypatch):
    frames, steps = [frame for frame, _ in walk(4)[1]], []
    frames[-1].pose[:2, 3] += 5000
    run = write_folder(tmp_path / "run", frames)
    with pytest.raises(InputError, match="spans"):
        api.replay(run, tmp_path / "out", PLAIN, progress=lambda *step: steps.append(step))
    monkeypatch.setattr(recording, "MAX_FRAMES", 3)
    with pytest.raises(InputError, match="has 4 frames, over the limit"):
        api.replay(run, tmp_path / "out", PLAIN)
    assert not steps


def test_a_bag_is_refused_as_soon_as_its_path_is_too_wide(tmp_path):
    def far(time_s):
        return poses.from_angles((4000 * (time_s > 1),) * 2 + (0,))

    entries, steps = robots.mounts() + robots.motion(base=far) + robots.camera(), []
    bag = m.write_bag(tmp_path / "bag", entries)
    with pytest.raises(InputError, match="spans"):
        api.replay(bag, tmp_path / "out", PLAIN, progress=lambda *step: steps.append(step))
    assert len(steps) == 5


def test_a_world_with_z_down_is_refused_with_the_fix(tmp_path):
    ned_from_odom = poses.from_angles((0, 0, 0), np.pi / 2, 0, np.pi)
    motion = robots.motion(parent="odom_ned", base=lambda t: ned_from_odom @ robots.base_at(t))
    bag = m.write_bag(tmp_path / "bag", robots.mounts() + motion + robots.camera())
    with pytest.raises(InputError, match="has z down") as error:
        api.replay(bag, tmp_path / "out", PLAIN)
    mapper, _ = robots.replayed(bag, transforms=str(error.value).split("'")[-2])
    assert robots.error_m(mapper) < 0.02


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffvoxel_size: 0.1\r\n\r\ncompleter: volfill-small\r\n",
        "My robot\n\nVoxel-Size:\t0,1\nCOMPLETER:\tVolFill_Small\n",
        "{voxel_size: 1e-1, completer: volfill-small}",
    ],
)
def test_settings_as_people_type_them(tmp_path, text):
    (tmp_path / "s.yaml").write_bytes(text.encode())
    wanted = Settings(voxel_size=0.1, completer="volfill-small")
    assert Settings.from_file(tmp_path / "s.yaml") == wanted


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("max_range: 3\nMax_Range: 4\n", "max_range is given twice.*line 2"),
        ("max_range 3\n", "line 1"),
        ("\n", "is empty"),
        ("max_range = 3\nvoxel_size: 0.1\n", "not valid YAML"),
        ("max_range: 1,000\n", "cannot be '1,000'"),
    ],
)
def test_doubtful_settings_name_the_cause(tmp_path, text, words):
    (tmp_path / "s.yaml").write_text(text)
    with pytest.raises(InputError, match=words):
        Settings.from_file(tmp_path / "s.yaml")


def test_a_calibration_that_opencv_saved(tmp_path):
    camera = api.Camera(640, 480, 520, 521, 318, 242)
    file = cv2.FileStorage(str(tmp_path / "c.yaml"), cv2.FILE_STORAGE_WRITE)
    for item in {"image_width": 640, "image_height": 480, "Camera_Matrix": camera.matrix}.items():
        file.write(*item)
    file.release()
    assert read_calibration(tmp_path / "c.yaml").camera == camera


@contextmanager
def full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3000, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_a_full_disk_leaves_what_each_call_saved_before(tmp_path):
    run = write_folder(tmp_path / "run", [frame for frame, _ in walk(9)[1][::2]])
    out, scene = tmp_path / "out", tmp_path / "out/scene"
    volume = mapped(turn_around(room())).volume
    steps = iter((1, 2))
    saves = (
        lambda: api.scene4d(run, scene, ROUGH),
        lambda: api.replay(run, out / "map", PLAIN),
        lambda: api.save_volume(volume, out / "volume.safetensors"),
        lambda: api.fit(patch((0, 1), (0, 1), step=0.02), out / "mesh.ply"),
        lambda: api.splats(scene, out / "splats.ply"),
        lambda: api.render(scene, out / "frames"),
        lambda: api.render(scene, out / "film", fly_through=True),
        lambda: api.train("compact", out / "training", next(steps)),
    )
    for save in saves:
        save()
        before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}
        with pytest.raises((InputError, OSError)), full_disk():
            save()
        assert {path: path.read_bytes() for path in before} == before
        assert not list(out.rglob(".unfinished*"))


def test_a_kill_leaves_the_earlier_file_and_the_next_save_tidies_up(tmp_path):
    volume, path = mapped(turn_around(room())).volume, tmp_path / "volume.safetensors"
    api.save_volume(volume, path)
    saving = f"""from amodal_recon.mapping.storage import *
import os, time
volume, os.fsync = load_volume({str(path)!r}), lambda _: time.sleep(60)
volume.frame = "other"
save_volume(volume, {str(path)!r})"""
    process = subprocess.Popen([sys.executable, "-c", saving])
    (written,) = until(lambda: [p for p in tmp_path.glob(".*/vol*") if p.stat().st_size], 90)
    time.sleep(0.2)
    os.utime(written.parent, (0, 0))
    api.save_volume(volume, tmp_path / "beside")
    assert written.exists()  # its process lives
    process.kill(), process.wait()
    kept = api.load_volume(path)
    assert kept.frame == "map" and contents(kept) == contents(volume)
    api.save_volume(volume, path)
    assert not written.parent.exists()

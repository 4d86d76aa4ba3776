import os
import re
import resource
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from plyfile import PlyData

import messages as m
import robots as r
from amodal_recon.api import InputError, Settings, load_volume, replay
from amodal_recon.cli import start
from worlds import patch

COMMAND = [sys.executable, "-m", "amodal_recon.cli"]
OUTPUTS = {"mesh.ply", "volume.safetensors", "trajectory.txt", "preview.png", "report.json"} | {
    f"{name}.{suffix}" for name in ("map", "completed_map", "risk") for suffix in ("yaml", "pgm")
}


def run(*words, **more):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, **more)


def files_in(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.fixture(scope="module")
def bag(tmp_path_factory):
    odd = [(1, "/[red]odd\x1b[2J", m.odometry(1, r.base_at(1)))]
    entries = r.mounts() + r.motion() + r.camera() + r.laser() + odd
    return m.write_bag(tmp_path_factory.mktemp("bags") / "bag", entries)


def test_replay_writes_everything_and_options_override_the_file(bag, tmp_path):
    (tmp_path / "s.yaml").write_text("Voxel-Size: 0.2\ncompleter: none\n")
    result = run(
        "replay", bag, "-o", tmp_path / "out", "--config", tmp_path / "s.yaml", "--voxel-size", 0.1
    )
    assert result.returncode == 0 and "20 frames of /scan" in result.stdout
    assert set(files_in(tmp_path / "out")) == OUTPUTS
    volume = load_volume(tmp_path / "out")
    assert volume.voxel_m == 0.1 and not volume.surfels().sources.any()


def test_resuming_adds_to_a_map_in_the_same_frame_only(bag, tmp_path):
    first = replay(bag, tmp_path, Settings(duration=0.5, completer="none"))
    second = replay(bag, tmp_path, Settings(start=1.5, completer="none"), resume=tmp_path)
    alone = replay(bag, tmp_path / "alone", Settings(start=1.5, completer="none"))
    areas = [report.surface_m2["observed"] for report in (first, second, alone)]
    assert areas[1] > 0.8 * (areas[0] + areas[2])
    with pytest.raises(InputError, match="do not line up"):
        replay(bag, tmp_path, Settings(world_frame="base_link", completer="none"), resume=tmp_path)


def test_inspect_shows_names_as_text(bag):
    result = run("inspect", bag)
    assert result.returncode == 0 and "/[red]odd?[2J" in result.stdout
    assert "odom -> base_link" in result.stdout and "fused, as a laser scan" in result.stdout
    assert run("inspect", bag, "--world-frame", "moon").returncode == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--max-range 1e9", "max_range cannot be"),
        ("--max-range nan", "max_range cannot be"),
        ("--completer volfil", "'volfill-small' or 'none'"),
        ("--start 99", "no frames to map"),
        ("--max-range 0.3", "no return from 0.1 to 0.3 m"),
        ("--resume nowhere", "no readable volume"),
    ],
)
def test_a_mistake_ends_in_one_line_and_no_output(bag, tmp_path, options, words):
    result = run("replay", bag, "-o", tmp_path / "out", "--completer", "none", *options.split())
    assert result.returncode == 1 and words in result.stderr and result.stderr.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_a_misspelt_setting_suggests_the_right_one():
    with pytest.raises(InputError, match="did you mean 'robot_height'"):
        Settings(robot_hight=1)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_earlier_outputs_whole(bag, tmp_path, number):
    replay(bag, tmp_path, Settings(completer="none"))
    before = files_in(tmp_path)
    process = subprocess.Popen(
        [*COMMAND, "demo", "-o", tmp_path],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not list(tmp_path.glob(".unfinished*")) and process.poll() is None:
        time.sleep(0.01)
    time.sleep(0.3)
    process.send_signal(number)
    assert b"Traceback" not in process.communicate(timeout=60)[1] and process.returncode
    assert files_in(tmp_path) == before


def test_a_full_disk_leaves_earlier_outputs_whole(bag, tmp_path):
    replay(bag, tmp_path, Settings(completer="none", duration=0.5))
    before = files_in(tmp_path)

    def shrink_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    result = run("replay", bag, "-o", tmp_path, "--completer", "none", preexec_fn=shrink_the_disk)
    assert result.returncode == 1 and result.stderr.startswith("Error:")
    assert files_in(tmp_path) == before


def test_help_loads_nothing_heavy():
    result = run("replay", "--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in loaded and not loaded & {"numpy", "numba", "torch", "cv2"}


def test_a_camera_is_mapped_and_completed_without_torch(bag, tmp_path):
    result = run("replay", bag, "-o", tmp_path, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    assert "m2 predicted" in result.stdout and not re.search(r"\| +torch\n", result.stderr)


def test_fit_writes_a_mesh_and_never_over_its_cloud(tmp_path):
    cloud, mesh = tmp_path / "floor.xyz", tmp_path / "new/floor.ply"
    np.savetxt(cloud, patch((1, 2), (-0.5, 0.5), step=0.02))
    result = run("fit", cloud, "-o", mesh, "--sensor-origin", 0, 0, -1.5, "--objective", "SDRO")
    assert result.returncode == 0 and "Fitted a scene" in result.stdout
    before, vertices = mesh.read_bytes(), PlyData.read(mesh)["vertex"]
    assert np.median(np.abs(vertices["z"])) < 1e-3 and np.ptp(vertices["y"]) > 0.95
    assert "would replace the cloud" in run("fit", mesh, "-o", mesh).stderr
    assert mesh.read_bytes() == before


def test_replay_fits_a_lidars_gaps_unless_told_not_to(tmp_path):
    bag = m.write_bag(tmp_path / "bag", r.mounts() + r.motion(0.3) + r.lidar(0.3))
    for more, is_fitted in (({}, True), ({"fit_budget": 0}, False)):
        report = replay(bag, tmp_path / "out", Settings(completer="none", threads=1, **more))
        assert (report.surface_m2["fitted"] > 1) == is_fitted


def test_the_helper_of_a_first_run_runs():
    subprocess.run([sys.executable, start.__file__], check=True)


def test_kernels_run_with_a_cache_that_is_damaged_or_cannot_be_written(tmp_path):
    def number(cache):
        code = "from amodal_recon.geometry.cells import *; print(number_cells(np.eye(3))[1])"
        environment = {**os.environ, "NUMBA_CACHE_DIR": str(cache)}
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
        assert done.stdout == b"[0 1 2]\n"
        return done.stderr

    assert not number(tmp_path)
    (index,) = tmp_path.rglob("*.nbi")
    index.write_bytes(b"")
    assert not number(tmp_path) and index.stat().st_size
    assert b"set NUMBA_CACHE_DIR" in number(index / "below a file")

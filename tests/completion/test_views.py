"""Completion from a camera's views: `complete`, and VolFill in a map."""

import subprocess
import sys

import cv2
import numpy as np
import pytest
import torch
import yaml
from scipy.spatial import cKDTree

import messages as m
import robots
from amodal_recon import api
from amodal_recon.api import InputError, Settings, State, load_completer, load_volume
from amodal_recon.completion.views import KeyViews
from amodal_recon.files import read_arrays
from amodal_recon.geometry import poses
from amodal_recon.priors.moge import Moge
from amodal_recon.sensors.frames import Jump
from amodal_recon.simulation.shapes import Shape
from checkpoints import write_moge, write_volfill
from worlds import CAMERA, EXACT_CAMERA, LASER, contents, look, mapped, room, turn_around

CABINET = room().box((1.2, 1.7), (-0.5, 0.4), (0, 0.8))
VIEW = look(CAMERA, CABINET, (-0.3, 0.8, 1.5), -0.45, 0.5)
SMALL = {"completer": "volfill-small"}


@pytest.fixture
def still(tmp_path):
    cv2.imwrite(str(tmp_path / "rgb.png"), VIEW.colour.rgb[..., ::-1])
    cv2.imwrite(str(tmp_path / "depth.png"), VIEW.depth)
    matrix = {"data": VIEW.camera.matrix.ravel().tolist()}
    facts = {"image_width": 320, "image_height": 240, "camera_matrix": matrix}
    (tmp_path / "camera.yaml").write_text(yaml.safe_dump(facts))
    (tmp_path / "pose.txt").write_text(" ".join(map(str, [1, *poses.to_rows(VIEW.pose)])))
    return tmp_path


@pytest.fixture(scope="module")
def released(tmp_path_factory, with_moge):
    folder = tmp_path_factory.mktemp("released")
    write_volfill(folder)
    write_moge(folder)
    return folder


def guessed(volume, source=State.PREDICTED):
    surfels = volume.surfels()
    return surfels.points_m[surfels.sources == source]


def completed(**settings):
    mapper = mapped([VIEW], **SMALL, **settings)
    mapper.complete(load_completer(mapper.settings))
    return mapper.volume


def test_volfill_small_finds_the_hidden_floor_and_a_seed_fixes_it():
    volume = completed()
    floor = np.mgrid[1.9:2.3:0.1, -0.7:0:0.1, 0:1].reshape(3, -1).T
    assert np.all(volume.states(floor + np.array([0, 0, 0.1])) != State.FREE)
    assert np.mean(cKDTree(guessed(volume)).query(floor)[0] < 0.1) > 0.8
    quick = [contents(completed(seed=seed, samples=2, sampling_steps=2)) for seed in (1, 1, 2)]
    assert quick[0] == quick[1] != quick[2]


@pytest.mark.parametrize("completer", ["compact", "volfill-small"])
def test_complete_levels_a_view_and_writes_its_field(still, completer):
    settings = Settings(completer=completer, samples=2)
    report = api.complete(still / "rgb.png", still / "out", still / "depth.png", settings)
    assert report.surface_m2["predicted"] > 0.5 and "1.50 m down" in " ".join(report.notices)
    assert {"mesh.ply", "risk.pgm", "preview.png"} < {f.name for f in (still / "out").iterdir()}
    field, facts = read_arrays(still / "out/field.safetensors", "field", 1)
    cells = np.argwhere(field["distance_m"] < 0.6 * facts["cell_m"]) + 0.5
    surface = cKDTree(field["corner_m"] + facts["cell_m"] * cells @ field["axes"])
    seen = guessed(load_volume(still / "out"), State.OBSERVED)
    assert np.median(surface.query(seen)[0]) < facts["cell_m"]


def test_colour_alone_goes_through_moge_and_says_how_long_it_takes(still, released):
    (still / "camera.yaml").unlink()
    words = "complete", still / "rgb.png", "-o", still / "out", "--weights", released
    run = subprocess.run(
        [sys.executable, "-m", "amodal_recon.cli", *words], capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    assert ("minutes for each view" in run.stderr) != torch.cuda.is_available()
    volume = load_volume(still / "out")
    ahead_m = guessed(volume, State.FITTED)[:, 0]
    assert len(ahead_m) > 2000 and not len(guessed(volume, State.OBSERVED))
    assert ahead_m.max() / ahead_m.min() == pytest.approx(np.exp(0.6), rel=0.1)  # v spans 1.2
    assert not volume.blocks.masks[: volume.block_count, State.FREE].any()


@pytest.mark.parametrize("kind", ["folder", "bag"])
def test_a_colour_camera_feeds_the_map_as_fitted(still, released, monkeypatch, kind):
    settings, scene, view = {"weights": released, "sampling_steps": 1}, CABINET.scene(), VIEW
    if kind == "folder":
        (still / "rgb.txt").write_text("1 rgb.png\n")
        path, settings["poses"] = still, str(still / "pose.txt")
    else:
        path, scene, settings["topics"] = still / "bag", robots.SCENE, "/camera/color/image_raw"
        m.write_bag(path, [*robots.mounts(), *robots.motion(0.1), *robots.camera(0.1)])
        view = EXACT_CAMERA.look(scene, robots.base_at(0.05) @ robots.CAMERA_MOUNT, robots.RNG)
    depth_m = np.where(view.depth, view.depth / 1000, np.nan).astype("f4")
    monkeypatch.setattr(Moge, "depth", lambda self, rgb, camera: (depth_m, camera))
    with pytest.raises(InputError, match="no depth: map it with --completer volfill"):
        api.replay(path, still / "out", Settings(**{**settings, "weights": None}))
    report = api.replay(path, still / "out", Settings(completer="volfill", **settings))
    fitted = guessed(load_volume(still / "out"), State.FITTED)
    assert len(fitted) > 2000 and np.quantile(scene.distance_m(fitted, 0.3), 0.98) < 0.05
    assert report.cells["free"] == report.cells["occupied"] == 0 < report.cells["predicted"]


def test_bad_input_is_named(still, monkeypatch):
    cv2.imwrite(str(still / "empty.png"), 0 * VIEW.depth)
    monkeypatch.setattr("amodal_recon.priors.checkpoints.find_spec", lambda name: None)
    for image, depth, settings, words in (
        ("rgb.png", None, {}, "MoGe-2.*pip install.*depth image"),
        ("rgb.png", None, SMALL, "volfill-small needs depth: give --depth"),
        ("rgb.png", "depth.png", {"completer": "volfill"}, "MoGe-2"),
        ("rgb.png", "empty.png", SMALL, "no return"),
        ("rgb.png", "rgb.png", {}, "one 16-bit or float channel"),
        ("absent.png", "depth.png", {}, r"absent\.png: cannot read"),
    ):
        with pytest.raises(InputError, match=words):
            api.complete(
                still / image, still / "out", depth and still / depth, Settings(**settings)
            )
    assert not (still / "out").exists()


def test_volfill_is_not_swapped_for_a_completer_that_would_suit_a_laser():
    mapper = mapped([look(LASER, CABINET, (0, 0, 0.25))], **SMALL)
    with pytest.raises(InputError, match="completes a camera's images"):
        mapper.complete(load_completer(mapper.settings))


def test_one_unusable_view_does_not_cost_the_others(caplog):
    far = look(EXACT_CAMERA, Shape().box((-1, 7), (17, 33), (-6, 9)), (0, 25, 1))
    settings = {**SMALL, "samples": 2, "max_range": 8}  # further than volfill-small reaches
    completer, mapper = load_completer(Settings(**settings)), mapped([far], **settings)
    with pytest.raises(InputError, match="view is empty"):
        mapper.complete(completer)
    mapper.add(VIEW)
    mapper.complete(completer)
    assert len(guessed(mapper.volume)) > 100 and "view is empty" in caplog.text


def test_each_core_keeps_a_view_that_faces_it_also_after_a_jump():
    views, frames = KeyViews(Settings()), turn_around(CABINET)
    for frame in frames:
        views.add(frame)
    for core in ((0, 0), (-1, 0), (0, -1), (-1, -1)):
        assert views.by_core()[core].pose[:2, 2] @ np.add(core, 0.5) > 0.3
    mapper = mapped([VIEW], **SMALL, samples=2)
    mapper.add(Jump(0, poses.from_angles((20, 0, 0)), np.zeros(3), new_frame=True))
    mapper.complete(load_completer(mapper.settings))
    assert guessed(mapper.volume)[:, 0].min() > 17 and VIEW.pose[0, 3] < 0

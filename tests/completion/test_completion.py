import subprocess
import sys

import numpy as np
import pytest
from scipy.spatial import cKDTree

from amodal_recon.api import InputError, Settings, State, load_completer, train
from amodal_recon.completion.compact.completer import shipped_weights
from amodal_recon.completion.ridges import ridges
from amodal_recon.completion.window import TRUNCATION_M, Completion, read_window
from amodal_recon.export.report import surface_m2
from amodal_recon.files import read_arrays
from amodal_recon.simulation.shapes import Shape
from worlds import CAMERA, LASER, contents, look, mapped, room, turn_around

CABINET = room().box((1.2, 1.7), (-0.5, 0.4), (0, 0.8))


@pytest.fixture(scope="module")
def completer():
    return load_completer(Settings())


def test_a_window_tells_occupied_free_and_unknown_apart():
    volume = mapped(turn_around(CABINET)).volume
    window = read_window(volume, 0.7, 0.1, 0)
    centres = window.centres_m()
    assert CABINET.scene().distance_m(centres[window.occupied > 0], 1).max() < 0.11
    assert np.mean(volume.states(centres[window.free == 2]) == State.FREE) > 0.995
    inside = np.all(np.abs(centres - (1.45, 0, 0.4)) < 0.15, axis=-1)
    assert window.free.sum() > 20_000 and not (window.free | window.occupied)[inside].any()


def test_ridges_are_single_sheets_in_the_right_place(rng):
    for _ in range(5):
        normal = rng.normal(size=3)
        normal /= np.linalg.norm(normal)
        y, x, z = (np.indices((64, 64, 32)) + 0.5) * 0.08
        distance = np.abs((np.stack([x, y, z], axis=-1) - (2.5, 2.5, 1.2)) @ normal).astype("f4")
        field = Completion(np.minimum(distance, TRUNCATION_M), np.exp(-((distance / 0.12) ** 2)))
        points, normals, _ = ridges(field, np.ones((64, 64), bool))
        inner = np.all((points > 0.2) & (points < (4.9, 4.9, 2.3)), axis=1)
        assert inner.sum() > 1000
        assert np.abs((points[inner] - (2.5, 2.5, 1.2)) @ normal).max() < 0.03
        assert np.abs(normals[inner] @ normal).min() > 0.9


def test_the_back_of_a_cabinet_is_predicted_as_a_surface(completer):
    mapper = mapped([look(CAMERA, CABINET, (-0.3, 0.8, 1.5), -0.45, 0.5)])
    free = mapper.volume.blocks.masks[: mapper.volume.block_count, State.FREE].copy()
    before = mapper.grids()
    mapper.complete(completer)
    assert np.array_equal(mapper.volume.blocks.masks[: len(free), State.FREE], free)
    assert not mapper.volume.blocks.masks[len(free) :, State.FREE].any()
    mesh, grids = mapper.mesh(), mapper.grids()
    predicted = cKDTree(mesh.vertices_m[mesh.sources == State.PREDICTED])
    assert not np.any(mapper.volume.states(predicted.data) == State.FREE)
    back = np.mgrid[1.7:1.71, -0.4:0.4:0.1, 0.2:0.7:0.1].reshape(3, -1).T
    assert np.mean(predicted.query(back)[0] < 0.1) > 0.8
    assert predicted.query((1.45, -0.05, 0.4))[0] > 0.1  # hollow
    assert np.sum(grids.map == 100) == np.sum(before.map == 100)
    assert np.all(grids.completed_map[grids.map == 100] == 100)
    assert not np.any((grids.completed_map == 0) & (grids.map != 0))


def test_completing_again_replaces_the_predictions(completer):
    mapper = mapped([look(CAMERA, CABINET, (0, 0, 1.2), 0, 0.4)])
    mapper.complete(completer)
    once = contents(mapper.volume)
    mapper.complete(completer)
    assert contents(mapper.volume) == once


def test_the_whole_of_a_long_map_is_completed(completer):
    shape = Shape().box((-1, 21), (-2, 2), (0, 2.5))
    mapper = mapped(look(CAMERA, shape, (x, 0, 1), 1.2, 0.1) for x in range(0, 20, 2))
    mapper.complete(completer)
    mesh = mapper.mesh()
    assert np.histogram(mesh.vertices_m[mesh.sources == 2, 0], range(21))[0].min() > 100
    assert surface_m2(mesh)["predicted"] > 20


def test_weights_are_small_and_bad_ones_are_named(tmp_path):
    assert shipped_weights().stat().st_size < 10e6
    (tmp_path / "cut").write_bytes(shipped_weights().read_bytes()[:5000])
    for name, words in (("cut", "cut short"), ("missing", "no readable")):
        with pytest.raises(InputError, match=words):
            load_completer(Settings(weights=tmp_path / name))


def test_training_learns_and_resumes(tmp_path):
    losses = {}
    train(tmp_path, 2, on_step=losses.__setitem__)
    assert list(losses) == [1, 2]
    weights = train(tmp_path, 14, on_step=losses.__setitem__)
    assert list(losses) == list(range(1, 15)) and losses[14] < 0.9 * losses[1]
    assert load_completer(Settings(weights=weights))


def test_training_under_torchrun(tmp_path):
    launch = (
        "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port 29617"
    )
    command = [sys.executable, *launch.split(), "-m", "amodal_recon.cli", "train", "compact"]
    subprocess.run([*command, "--steps", "2", "-o", tmp_path], check=True, timeout=240)
    facts = read_arrays(tmp_path / "compact.safetensors", "compact weights", 1)[1]
    assert (facts["workers"], facts["steps"]) == (2, 2)


def test_nothing_is_predicted_from_a_lone_laser():
    mapper = mapped([look(LASER, room().box((1, 1.5), (0, 1), (0, 0.8)), (0, 0, 0.25))])
    mapper.complete(load_completer(mapper.settings))
    assert np.all(mapper.volume.surfels().sources == State.OBSERVED)

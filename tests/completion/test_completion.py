import numpy as np
import pytest
import torch
from scipy.spatial import cKDTree

from amodal_recon.api import InputError, Settings, State, Volume, load_completer
from amodal_recon.completion.compact.inference import Inference, read_state
from amodal_recon.completion.compact.network import load_weights
from amodal_recon.completion.fields import Completion, Lattice
from amodal_recon.completion.shipped import shipped_weights
from amodal_recon.completion.window import read_window
from amodal_recon.export.report import surface_m2
from amodal_recon.files import read_arrays, write_arrays
from amodal_recon.geometry import poses
from amodal_recon.mapping.guesses import Guess, write_guess
from amodal_recon.mapping.meshing import Mesher
from amodal_recon.simulation.shapes import Shape
from worlds import CAMERA, LASER, contents, look, mapped, room, turn_around

CABINET = room().box((1.2, 1.7), (-0.5, 0.4), (0, 0.8))


@pytest.fixture(scope="module")
def completer():
    return load_completer(Settings())


def test_a_window_tells_occupied_free_and_unknown_apart():
    volume = mapped(turn_around(CABINET)).volume
    window = read_window(volume, 0.7, 0.1, 0)
    centres = window.lattice.centres_m()
    assert CABINET.scene().distance_m(centres[window.occupied > 0], 1).max() < 0.11
    assert np.mean(volume.states(centres[window.free == 2]) == State.FREE) > 0.995
    inside = np.all(np.abs(centres - (1.45, 0, 0.4)) < 0.15, axis=-1)
    assert window.free.sum() > 20_000 and not (window.free | window.occupied)[inside].any()


@pytest.mark.parametrize("yaw", [-0.6, 0.2, 1.3])
def test_a_window_is_square_to_the_walls(yaw):
    shape = Shape().place(CABINET, yaw=yaw)
    window = read_window(mapped(turn_around(shape)).volume, 0.7, 0.1, 0)
    assert abs(np.sin(2 * (window.yaw_rad - yaw))) < 0.04
    assert shape.scene().distance_m(window.lattice.centres_m()[window.occupied > 0], 1).max() < 0.11


def test_an_unsigned_field_is_meshed_as_one_open_sheet(rng):
    """A hemisphere of radius 1, in a lattice at any angle."""
    for _ in range(3):
        pose = poses.from_angles((0, 0, 0), *rng.uniform(0, 6, 3))
        lattice = Lattice(np.full(3, -1.6), np.eye(3), 0.08, (40, 40, 40)).moved(pose)
        x, y, z = np.moveaxis(lattice.centres_m(), -1, 0)
        distance = np.hypot(np.sqrt(x * x + y * y + z.clip(0) ** 2) - 1, z.clip(None, 0)).astype(
            "f4"
        )
        field = Completion(lattice, 0.15, distance.clip(0, 0.15), np.exp(-((distance / 0.1) ** 2)))
        volume = Volume(0.05)
        write_guess(volume, Guess(State.PREDICTED, np.array([[-2] * 3, [2] * 3]), *field.sheets))
        mesh = Mesher().mesh(volume)
        assert mesh.vertices_m[:, 2].min() > -0.25  # it ends near its rim
        mesh.faces = mesh.faces[mesh.vertices_m[mesh.faces, 2].mean(axis=1) > 0.1]
        assert np.abs(np.linalg.norm(mesh.vertices_m[mesh.faces], axis=2) - 1).max() < 0.03
        assert surface_m2(mesh)["predicted"] == pytest.approx(2 * np.pi * 0.9, rel=0.04)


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


@pytest.mark.parametrize("name", ["compact", "volfill-small"])
def test_weights_are_small_and_bad_ones_are_named(tmp_path, name):
    path = shipped_weights(name)
    assert path.stat().st_size < 10e6
    (tmp_path / "cut").write_bytes(path.read_bytes()[:5000])
    kind = f"{name.partition('-')[0]} weights"
    arrays, facts = read_arrays(path, kind, 9)
    arrays["calibration"] = np.ones(3, "f4")
    write_arrays(tmp_path / "odd", kind, facts["version"], arrays, facts)
    other = shipped_weights("compact" if name != "compact" else "volfill-small")
    for weights, words in (
        ("cut", "cut short"),
        ("missing", "no readable"),
        ("odd", "do not fit the network"),
        (other, f"not a {kind}"),
    ):
        with pytest.raises(InputError, match=words):
            load_completer(Settings(completer=name, weights=tmp_path / weights))


def test_compact_weights_of_version_1_run_as_they_did(tmp_path):
    arrays, _ = read_arrays(shipped_weights("compact"), "compact weights", 2)
    old = {k: v for k, v in arrays.items() if "lines" not in k and k != "calibration"}
    write_arrays(tmp_path / "1", "compact weights", 1, old, {})
    idle = {k: 0 * v for k, v in arrays.items() if "lines" in k}
    write_arrays(
        tmp_path / "2", "compact weights", 2, {**old, **idle, "calibration": np.float32([1, 0])}, {}
    )
    window = read_window(mapped([look(CAMERA, CABINET, (0, 0, 1.2), 0, 0.4)]).volume, 1, 0, 0)
    answers = [load_completer(Settings(weights=tmp_path / v)).complete(window) for v in "12"]
    assert np.array_equal(*(answer.probability for answer in answers))


def test_nothing_is_predicted_where_only_a_laser_saw(completer):
    hall = Shape().box((-8, 3), (-1, 1), (0, 2.5)).box((-5, -4.5), (0.3, 0.9), (0, 0.8))
    mapper = mapped(look(LASER, hall, (x, 0, 0.25)) for x in (-6, -3, 0))
    mapper.complete(completer)
    assert np.all(mapper.volume.surfels().sources == State.OBSERVED)
    mapper.add(look(CAMERA, hall, (0, 0, 0.6)))
    mapper.complete(completer)
    surfels = mapper.volume.surfels()
    assert -1.6 < surfels.points_m[surfels.sources == State.PREDICTED, 0].min() < 2


def test_a_wall_that_was_not_seen_is_costly_but_never_lethal():
    class Certain:
        def complete(self, window, view):
            distance = np.abs(window.lattice.centres_m()[..., 0] - 3.02).astype("f4")
            return Completion(
                window.lattice, 0.15, distance.clip(0, 0.15), np.float32(distance < 0.1)
            )

    mapper = mapped([look(CAMERA, room(), (1.5, 0, 1.2), 0, -0.45)])  # sees only above 1.1 m
    mapper.add(look(CAMERA, room(), (1.5, 0, 1.2), np.pi, 0.6))
    mapper.complete(Certain())
    grids, beside = mapper.grids(), [(3.02, y) for y in (-1.9, -1.7, 1.7, 1.9)]
    assert np.all(grids.at("completed_map", beside) != 100) and np.all(
        grids.at("risk", beside) > 70
    )
    assert np.all(grids.at("completed_map", [(3.02, 0), (3.02, 0.5)]) == 100)


def test_the_forward_pass_on_the_cpu_is_the_trained_networks(rng):
    path = shipped_weights("compact")
    occupied = (rng.random((64, 64, 32)) < 0.03).astype(np.uint8)
    free = rng.integers(3, size=occupied.shape, dtype=np.uint8) * (1 - occupied)
    with torch.no_grad():
        wanted = load_weights(path)(torch.tensor(occupied)[None], torch.tensor(free)[None])
    for ours, theirs in zip(Inference(read_state(path))(occupied, free), wanted, strict=True):
        np.testing.assert_allclose(ours, theirs[0], atol=1e-3)

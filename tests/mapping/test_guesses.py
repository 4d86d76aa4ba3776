from dataclasses import replace

import numpy as np
import pytest

from amodal_recon.api import State, Volume, distances
from amodal_recon.geometry import poses
from amodal_recon.mapping.guesses import Guess, Maker, write_guess
from worlds import CAMERA, EVERYWHERE, EXACT_CAMERA, contents, look, mapped, room, sheet


@pytest.fixture
def mapper():
    """It has looked along +x from the origin, and has not seen behind itself."""
    return mapped([look(EXACT_CAMERA, room(), (0, 0, 0.8), pitch=0.1)])


def test_a_guess_reaches_only_the_grids_for_guesses(mapper):
    before = mapper.grids()
    write_guess(mapper.volume, sheet(-1.02))
    grids, mesh = mapper.grids(), mapper.mesh()
    assert np.sum(grids.map != -1) == np.sum(before.map != -1)
    assert [grids.at(name, (-1.02, 0)) for name in ("map", "completed_map")] == [-1, 100]
    assert grids.at("risk", (-1.02, 0)) == grids.at("risk", (-0.92, 0)) == round(30 + 69 * 0.9)
    np.testing.assert_allclose(
        mesh.vertices_m[mesh.sources == State.PREDICTED, 0], -1.02, atol=2e-3
    )


def test_nothing_is_guessed_where_the_robot_drove():
    frames = [look(EXACT_CAMERA, room(), (x, 0, 0.8)) for x in (-0.75, -1.0, -1.3)]
    for frame in frames:
        frame.base = poses.from_angles((frame.pose[0, 3], 0, 0))
    mapper = mapped(frames)
    write_guess(mapper.volume, sheet(-1.02))
    assert mapper.grids().at("completed_map", [(-1.02, 0.01), (-1.02, 0.4)]).tolist() == [0, 100]


def test_an_unsure_guess_only_raises_risk(mapper):
    write_guess(mapper.volume, sheet(-1.02, probability=0.2))
    grids = mapper.grids()
    assert grids.at("completed_map", (-1.02, 0)) == -1 and grids.at("risk", (-1.02, 0)) == 44
    assert not mapper.mesh().sources.any()


@pytest.mark.parametrize("x", [2.02, 3.02, 3.09])
def test_a_guess_changes_nothing_that_was_seen(mapper, x):
    before = contents(mapper.volume)
    write_guess(mapper.volume, sheet(x))
    assert contents(mapper.volume) == before


def test_a_later_look_erases_a_guess(mapper):
    write_guess(mapper.volume, sheet(-2.02))
    assert mapper.mesh().sources.any()
    mapper.add(look(CAMERA, room(), (0, 0, 0.8), np.pi))
    mapper.add(look(CAMERA, room(), (0, 0.1, 0.9), np.pi, rng=np.random.default_rng(1)))
    assert mapper.volume.states((-2.02, 0, 0.8)) == State.FREE
    assert np.sum(mapper.volume.surfels().sources == State.PREDICTED) < 5  # holes in both images


def test_fitted_beats_predicted_and_a_result_replaces_its_own(mapper):
    volume, at = mapper.volume, (-1.02, 0, 0.8)
    for source in (State.PREDICTED, State.FITTED, State.PREDICTED):
        write_guess(volume, sheet(-1.02, source))
    assert volume.states(at) == State.FITTED
    nothing = np.empty((0, 3))
    write_guess(volume, Guess(State.FITTED, EVERYWHERE, nothing, nothing, np.empty(0), 0.1))
    assert volume.states(at) == State.UNKNOWN


def test_distances_count_guesses_only_when_asked(mapper):
    write_guess(mapper.volume, sheet(-2.02))
    point = (-1.72, 0, 0.8)
    plain, guessed = (distances(mapper.volume, point, 1, guesses=flag) for flag in (False, True))
    assert (plain.distance_m, plain.source, plain.state) == (1, State.UNKNOWN, State.UNKNOWN)
    assert guessed.source == State.PREDICTED and guessed.distance_m == pytest.approx(0.3, abs=0.01)


def test_a_maker_replaces_only_its_own_surface():
    volume = Volume(0.05)
    write_guess(volume, replace(sheet(1.02, State.FITTED), maker=Maker.SCENE))
    write_guess(volume, sheet(2.02, State.FITTED))
    write_guess(volume, sheet(3.02, State.FITTED))
    assert set(volume.surfels().points_m[:, 0].round(2)) == {1.02, 3.02}

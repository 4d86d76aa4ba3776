import numpy as np
import pytest

from amodal_recon.api import InputError, State, distances
from worlds import EXACT_CAMERA, mapped, room, turn_around


@pytest.fixture(scope="module")
def volume():
    views = (
        turn_around(room(), (0, 0, 1.2), EXACT_CAMERA, pitch)
        for pitch in (-1.3, -0.5, 0.1, 0.7, 1.3)
    )
    return mapped(frame for view in views for frame in view).volume


def test_distances_and_gradients_match_the_room(volume, rng):
    points = rng.uniform((-2.9, -2.4, 0.1), (2.9, 2.4, 2.4), (1500, 3))
    found, scene = distances(volume, points), room().scene()
    truth = scene.distance_m(points, 2)
    assert np.abs(found.distance_m - truth).mean() < 0.003
    assert np.abs(found.distance_m - truth).max() < 0.03
    assert np.mean(scene.distance_m(points + 0.01 * found.gradient, 2) - truth > 0.009) > 0.95
    assert np.all(found.source == State.OBSERVED)


def test_behind_a_wall_is_negative_and_unknown(volume):
    found = distances(volume, [(3.32, 0, 1.2), (9, 0, 1.2)])
    np.testing.assert_allclose(found.distance_m, [-0.3, 2], atol=0.005)
    np.testing.assert_allclose(found.gradient, [(-1, 0, 0), (0, 0, 0)], atol=0.02)
    assert np.all(found.state == State.UNKNOWN)


@pytest.mark.parametrize("points", [[(np.nan, 0, 0)], [(1e12, 0, 0)], [(1, 2)]])
def test_bad_points_are_refused(volume, points):
    with pytest.raises(InputError):
        distances(volume, points)

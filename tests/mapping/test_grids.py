import numpy as np
import pytest

from amodal_recon.geometry import poses
from amodal_recon.sensors.localiser import place
from amodal_recon.simulation.devices import Lidar
from amodal_recon.simulation.shapes import Shape
from scenarios import SCENARIOS
from worlds import CAMERA, LASER, look, mapped, patch, room, turn_around


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(name):
    measure, least = SCENARIOS[name]
    assert measure(0) >= least


def test_the_band_leaves_out_floor_ceiling_and_what_is_overhead():
    shape = room().box((1, 2), (-1, 1), (1.5, 1.55))
    frames = turn_around(shape) + turn_around(shape, pitch=-0.6)
    under = patch((1.1, 1.9), (-0.5, 0.5))
    assert np.all(mapped(frames).grids().at("map", under) == 0)
    assert np.mean(mapped(frames, robot_height=1.8).grids().at("map", under) == 100) > 0.95


def test_a_table_is_not_taken_for_the_floor_when_no_floor_is_seen():
    frame = look(CAMERA, room().box((-1, 2.5), (-2, 2), (0.7, 0.75)), (0, 0, 1.4), pitch=0.9)
    assert np.mean(mapped([frame]).grids().at("map", patch((0.4, 1), (-0.2, 0.2))) == 100) > 0.9


@pytest.mark.parametrize("floor_z", [-1.0, -0.2, 40])
def test_the_floor_is_found_when_it_is_not_at_zero(floor_z):
    frames = turn_around(room().box((1.5, 2), (0, 0.5), (0, 0.3)))
    for frame in frames:
        place(frame, poses.from_angles((0, 0, floor_z)))
    grids = mapped(frames).grids()
    assert np.all(grids.at("map", patch((-2.5, 1.2), (-2, 2))) == 0)
    assert np.all(grids.at("map", patch((1.55, 1.95), (0.05, 0.45), step=0.2)) == 100)


@pytest.mark.parametrize("height_m", [0.04, 0.2, 1.8])
def test_a_laser_marks_walls_however_it_is_mounted(height_m):
    frame = look(LASER, room(), (0, 0, height_m))
    frame.base, frame.base_on_ground = np.eye(4), True
    assert np.sum(mapped([frame]).grids().map == 100) > 350


def test_a_steep_bank_is_an_obstacle():
    shape = Shape().level((-6, 1.5), (-6, 6), 0)
    shape.quad([(1.5, -6, 0), (3.5, -6, 1), (3.5, 6, 1), (1.5, 6, 0)])
    grids = mapped([look(CAMERA, shape, (0, 0, 0.8), pitch=0.3)] * 3).grids()
    blocked = grids.at("map", patch((1.51, 2.5), (-0.49, 0.5))).reshape(20, 20) == 100
    assert blocked[:, :12].any(axis=1).all() and blocked[:, 10:].mean() > 0.7


def test_risk_covers_only_what_was_not_seen():
    frames = [look(Lidar(96, 900, (-60, 60)), room(), (x, 0, 0.7)) for x in (-1, 1)]
    assert np.median(mapped(frames).grids().at("risk", patch((-0.5, 0.5), (1, 2)))) == -1
    grids = mapped([look(LASER, room(), (0, 0, 0.3))]).grids()
    assert grids.at("map", (1, 1)) == 0 < grids.at("risk", (1, 1)) < 30  # one height was seen
    assert np.all(grids.risk[grids.map == 100] == -1)
    assert np.all(grids.risk[grids.map == -1] == 30)

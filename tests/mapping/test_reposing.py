import numpy as np

from amodal_recon.api import Mapper, State
from amodal_recon.geometry import poses
from amodal_recon.sensors.frames import Jump
from amodal_recon.sensors.localiser import place
from amodal_recon.simulation.shapes import Shape
from worlds import LASER, look, mapped, patch, room, turn_around

WRONG = poses.from_angles((0.8, -0.6, 0), 0.35)


def misplaced(frames):
    for frame in frames:
        place(frame, WRONG)
    return [*frames, Jump(0, poses.invert(WRONG), WRONG[:3, 3], new_frame=False)]


def test_relocalising_moves_surface_free_space_and_trajectory():
    mapper = mapped(misplaced(turn_around(room())))
    assert room().scene().distance_m(mapper.volume.surfels().points_m, 1).max() < 0.08
    assert np.all(mapper.volume.states(patch((1, 2.8), (-2.3, 2.3), 0.6)) == State.FREE)
    assert np.all(mapper.volume.states(patch((3.1, 4), (-2.3, 2.3), 0.6)) != State.FREE)
    np.testing.assert_allclose(mapper.trajectory()[:, 1:3], 0, atol=0.01)


def test_a_resumed_map_stays_where_it_is():
    mapper = Mapper(volume=mapped([look(LASER, room(), (0, 0, 0.3))]).volume)
    for frame in misplaced([look(LASER, room(), (1, 1, 1.3))]):
        mapper.add(frame)
    points = mapper.volume.surfels().points_m
    assert room().scene().distance_m(points, 1).max() < 0.05 and np.ptp(points[:, 2]) > 0.9


def test_closing_a_loop_spreads_the_drift_along_the_way():
    scene, frames = Shape().box((-1, 31), (-1.02, 1.02), (0, 2)).scene(), []
    for x in np.arange(0, 30, 0.25):
        frames.append(look(LASER, scene, (x, 0, 0.3)))
        place(frames[-1], poses.from_angles((0, x / 60, 0)))
    jump = Jump(0, poses.from_angles((0, -0.5, 0)), frames[-1].pose[:3, 3], new_frame=False)
    points = mapped([*frames, jump], max_range=3).volume.surfels().points_m
    assert np.quantile(scene.distance_m(points, 1), 0.99) < 0.06

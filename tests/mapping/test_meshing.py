import numpy as np
import pytest

from amodal_recon.export.report import surface_m2
from amodal_recon.mapping.meshing import Mesher
from amodal_recon.simulation.shapes import Shape
from worlds import CAMERA, EXACT_CAMERA, look, mapped, room, turn_around


def around(shape, distance_m=2.0):
    scene, frames = shape.scene(), []
    for yaw in np.arange(8) * np.pi / 4:
        for pitch in (-0.9, 0, 0.9):
            back = np.array(
                [np.cos(yaw) * np.cos(pitch), np.sin(yaw) * np.cos(pitch), -np.sin(pitch)]
            )
            frames.append(look(EXACT_CAMERA, scene, -distance_m * back, yaw, pitch))
    return frames


def test_a_ball_across_chunks_is_closed_round_and_faces_out():
    angles = np.linspace(0.02, np.pi - 0.02, 40)
    ball = Shape().turned(0, 0, 0.61 * np.c_[np.sin(angles), np.cos(angles)], sides=80)
    mesh = mapped(around(ball)).mesh()
    assert np.abs(np.linalg.norm(mesh.vertices_m, axis=1) - 0.61).max() < 0.01
    edges = np.sort(mesh.faces[:, [[0, 1], [1, 2], [2, 0]]].reshape(-1, 2), axis=1)
    assert np.mean(np.unique(edges, axis=0, return_counts=True)[1] == 2) > 0.995
    volume = np.linalg.det(mesh.vertices_m[mesh.faces]).sum() / 6
    assert volume == pytest.approx(4 / 3 * np.pi * 0.61**3, rel=0.02)


def test_a_thin_board_seen_from_both_sides_is_one_sheet():
    mesh = mapped(around(Shape().box((-0.6, 0.6), (-0.6, 0.6), (0.01, 0.025)))).mesh()
    assert surface_m2(mesh)["observed"] == pytest.approx(1.44, rel=0.25)


def test_colour_comes_from_the_camera():
    mesh = mapped([look(EXACT_CAMERA, room(), (1, 0, 1.3))]).mesh()
    red, green, blue = mesh.colours.astype(float).T
    np.testing.assert_allclose(red / green, 2, atol=0.1)
    np.testing.assert_allclose(green / blue, 2, atol=0.1)


def test_an_update_rebuilds_only_what_changed_and_equals_a_fresh_mesh():
    mapper, mesher = mapped(turn_around(room().box((2, 2.4), (0, 0.4), (0, 1)))), Mesher()
    everything = mesher.update(mapper.volume)
    assert mesher.update(mapper.volume) == []
    for _ in range(8):
        mapper.add(look(CAMERA, room(), (1.2, 0.2, 0.6)))
    assert 0 < len(mesher.update(mapper.volume)) < len(everything) / 2
    kept, fresh = mesher.mesh(mapper.volume), Mesher().mesh(mapper.volume)
    assert np.array_equal(kept.vertices_m, fresh.vertices_m)
    assert np.array_equal(kept.faces, fresh.faces)


def test_a_coarsened_mesh_keeps_its_shape_and_area():
    mesh = mapped(turn_around(room())).mesh()
    coarse = mesh.coarsened(len(mesh.faces) // 10)
    assert len(mesh.faces) / 30 < len(coarse.faces) < len(mesh.faces) / 7
    assert coarse.areas_m2()[0] == pytest.approx(mesh.areas_m2()[0], rel=0.15)
    assert np.quantile(room().scene().distance_m(coarse.vertices_m, 0.5), 0.9) < 0.03

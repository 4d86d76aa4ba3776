import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.simulation.devices import Lidar
from amodal_recon.simulation.homes import make_home
from amodal_recon.simulation.rooms import make_flat
from amodal_recon.simulation.scene import Scene
from amodal_recon.simulation.shapes import Shape, read_meshes
from amodal_recon.simulation.tours import route, tour
from worlds import CAMERA, EXACT_CAMERA, look, room


def test_distances_to_a_box_are_exact(rng):
    points = rng.uniform(-2, 2, (2000, 3))
    over = np.abs(points) - (1, 0.5, 0.7)
    truth = np.abs(np.linalg.norm(np.maximum(over, 0), axis=1) + np.minimum(over.max(axis=1), 0))
    scene = Shape().box((-1, 1), (-0.5, 0.5), (-0.7, 0.7)).scene()
    np.testing.assert_allclose(scene.distance_m(points, 0.8), np.minimum(truth, 0.8), atol=1e-9)


def test_rays_match_a_test_of_every_triangle(rng):
    triangles = rng.uniform(-2, 2, (60, 1, 3)) + rng.normal(0, 0.7, (60, 3, 3))
    origins, rays = rng.uniform(-6, 6, (500, 3)), rng.normal(size=(500, 3))
    edges = np.broadcast_to(triangles[:, 1:] - triangles[:, :1], (500, 60, 2, 3))
    system = np.concatenate([edges, -np.broadcast_to(rays[:, None, None], (500, 60, 1, 3))], axis=2)
    offsets = (origins[:, None] - triangles[:, 0])[..., None]
    u, v, t = np.moveaxis(np.linalg.solve(system.swapaxes(2, 3), offsets)[..., 0], 2, 0)
    truth = np.where((u >= 0) & (v >= 0) & (u + v <= 1) & (t > 0), t, np.inf).min(axis=1)
    assert np.isfinite(truth).sum() > 20
    np.testing.assert_allclose(Scene(triangles, np.ones((60, 3))).cast(origins, rays)[0], truth)


def test_a_seed_fixes_the_flat():
    assert np.array_equal(make_flat(3).shape.triangles, make_flat(3).shape.triangles)
    assert not np.array_equal(make_flat(3).shape.triangles, make_flat(4).shape.triangles)


def test_floors_slope_and_step():
    flat = make_flat(1, ["hall"], slope=0.1, step_m=0.15)
    for x, rise in ((1, 0), (flat.size_m[0] - 1, 0.15)):
        climb = flat.scene.cast(np.array([x, 1, -9]), np.array([[0, 0, 1.0]]))[0][0]
        assert climb - 9 == pytest.approx(0.1 * x + rise) == flat.floor_z(x)


@pytest.mark.parametrize("seed", range(4))
def test_a_home_s_doorways_are_open_and_join_all_its_rooms(seed):
    home = make_home(seed)
    middles = np.mean(home.doors_m, axis=1)
    assert home.scene.distance_m(np.c_[middles, np.ones(len(middles))], 1).min() > 0.35
    low, high = home.rooms_m[:, None, 0] - 0.11, home.rooms_m[:, None, 1] + 0.11
    touches = np.all((low < middles) & (middles < high), axis=2).astype(int)
    assert len(home.rooms_m) > 1 and connected_components(touches @ touches.T)[0] == 1


def test_depth_has_noise_and_holes():
    assert np.all(look(EXACT_CAMERA, room(), (1.02, 0, 1.25)).depth == 2000)
    depth = look(CAMERA, room(), (1.02, 0, 1.25)).depth
    assert 0.01 < np.mean(depth == 0) < 0.1
    assert depth[depth > 0].std() == pytest.approx(6, rel=0.3)


def test_a_moving_lidar_is_skewed_until_its_sweep_is_used():
    scene, end = room().scene(), poses.from_angles((0.2, 0, 1), 0.2)
    frame = look(Lidar(noise_m=0, dropouts=0, pose_error_m=0), scene, (0, 0, 1), end=end)
    each = frame.sweep.poses[frame.sweep.index]
    placed = np.einsum("nij,nj->ni", each[:, :3, :3], frame.points) + each[:, :3, 3]
    assert scene.distance_m(placed, 1).max() < 1e-4
    assert scene.distance_m(poses.transform(frame.pose, frame.points), 1).max() > 0.2


def test_a_tour_passes_the_doorway_without_touching_anything():
    flat = make_flat(1, ("lounge", "kitchen"))
    places = route(flat, 100)
    assert places[0, 0] < flat.rooms_m[0, 1, 0] < places[-1, 0]
    assert flat.scene.distance_m(np.c_[places, np.full(100, 0.5)], 0.3).min() > 0.1
    assert all(frame.sweep for frame in tour(flat, Lidar(columns=90), 5, 0.4))


def test_given_meshes_furnish_rooms(data, tmp_path):
    meshes = read_meshes(data / "furniture")
    assert len(meshes) == 60
    sizes = [[len(make_flat(i, meshes=m).shape.triangles) for i in range(3)] for m in ((), meshes)]
    assert sum(sizes[1]) > sum(sizes[0])
    (tmp_path / "bad.ply").write_text("no")
    with pytest.raises(InputError, match=r"bad\.ply is .*not a PLY"):
        read_meshes(tmp_path)

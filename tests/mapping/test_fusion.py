from dataclasses import replace

import numpy as np
import pytest

from amodal_recon.api import InputError, ScanFrame, State
from amodal_recon.geometry import poses
from amodal_recon.mapping.hits import bin_points
from amodal_recon.sensors.localiser import place
from amodal_recon.simulation.devices import Lidar
from amodal_recon.simulation.rooms import make_flat
from amodal_recon.simulation.tours import tour
from worlds import CAMERA, EXACT_CAMERA, LASER, contents, look, mapped, room, turn_around

DEVICES = {"camera": CAMERA, "lidar": Lidar(), "laser": LASER}


def test_binning_matches_numpy(rng):
    points = rng.normal(0, 6, (20_000, 3)).astype("f4")
    hits, samples = bin_points(points)
    _, firsts, which, counts = np.unique(np.floor(points), True, True, True, axis=0)
    means = (
        np.column_stack([np.bincount(which.ravel(), axis) for axis in points.T]) / counts[:, None]
    )
    order = np.argsort(firsts)
    assert np.array_equal(samples, firsts[order])
    np.testing.assert_allclose(hits[:, :3], means[order], atol=1e-4)


def test_depth_frees_what_a_plain_projection_frees():
    frame = look(EXACT_CAMERA, room().box((1, 1.4), (0, 0.5), (0, 1)), (-0.3, 0.1, 1.1), 0.3, 0.4)
    centres = (np.mgrid[-20:70, -55:55, -5:55].reshape(3, -1).T + 0.5) * 0.05
    x, y, z = poses.transform(poses.invert(frame.pose), centres).T
    camera = frame.camera
    u, v = np.rint([camera.fx * x / z + camera.cx, camera.fy * y / z + camera.cy]).astype(int)
    free = (z > 0.005) & (u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height)
    free[free] = frame.depth[v[free], u[free]] / 1000 > z[free] + 0.045
    states = mapped([frame]).volume.states(centres)
    assert free.sum() > 20_000
    assert np.sum(((states == State.FREE) != free) & (states != State.OBSERVED)) < 30


def test_rays_free_only_what_they_cross_and_nearly_all_of_it():
    frame = look(Lidar(16, 400, noise_m=0, dropouts=0), room(), (0.3, 0.2, 1.02))
    volume, origin = mapped([frame]).volume, frame.pose[:3, 3]
    surfels = volume.surfels().points_m
    along = origin + (surfels - origin) * np.linspace(0, 1, 600)[:, None, None]
    crossed = np.zeros((130, 130, 60), bool)
    crossed[tuple((along // 0.05).astype(int).reshape(-1, 3).T + np.array([[65], [65], [4]]))] = (
        True
    )
    centres = (np.indices(crossed.shape).reshape(3, -1).T - (65, 65, 4) + 0.5) * 0.05
    free = (volume.states(centres) == State.FREE).reshape(crossed.shape)
    assert np.sum(free & ~crossed) < 0.02 * free.sum()  # the sampling steps over some corners
    assert free.sum() > 0.7 * crossed.sum()


@pytest.mark.parametrize("name", ["camera", "lidar"])
def test_the_surface_is_within_a_quarter_voxel_of_the_truth(name):
    flat = make_flat(11, ("lounge", "office"))
    mesh = mapped(
        tour(flat, DEVICES[name], 30, 0.9, 0.25 * (name == "camera")), voxel_size=0.05
    ).mesh()
    assert len(mesh.faces) > 20_000
    assert flat.scene.distance_m(mesh.vertices_m, 0.3).mean() < 0.05 / 4


@pytest.mark.parametrize("name", DEVICES)
def test_someone_who_leaves_is_cleared(name, rng):
    there, gone = room().turned(1.5, 0.3, [(0.2, 0), (0.2, 1.7)]).scene(), room().scene()
    mapper = mapped(look(DEVICES[name], there, (0, 0, 0.62), rng=rng) for _ in range(20))

    def cells():
        grids = mapper.grids()
        return np.sum(np.hypot(*(grids.centres_m(grids.map == 100) - (1.5, 0.3)).T) < 0.4)

    assert cells() >= 6
    for _ in range(10):
        mapper.add(look(DEVICES[name], gone, (0, 0, 0.62), rng=rng))
    assert cells() == 0


def test_what_is_out_of_view_is_remembered():
    shape = room().box((1, 1.3), (0, 0.3), (0, 0.5))
    frames = [look(CAMERA, shape, (0, 0, 0.5))] + [look(CAMERA, room(), (0, 0, 0.5), 3)] * 20
    assert mapped(frames).grids().at("map", [(1.0, 0.15), (0.99, 0.15)]).max() == 100


@pytest.mark.parametrize("name", DEVICES)
def test_the_thread_count_changes_nothing(name):
    frames = turn_around(room().box((1, 2), (0, 1), (0, 1)), device=DEVICES[name], count=4)
    one, three = (mapped(frames, threads=count, voxel_size=0.03).volume for count in (1, 3))
    assert contents(one) == contents(three)


@pytest.mark.parametrize("name", DEVICES)
def test_utm_coordinates_lose_nothing(name):
    frame, offset = look(DEVICES[name], room(), (0.01, 0.02, 1.01)), (500_000, 9_000_000, 4000)
    near = mapped([frame]).mesh().vertices_m
    place(frame, poses.from_angles(offset))
    far = mapped([frame]).mesh().vertices_m - offset
    assert len(far) == pytest.approx(len(near), rel=0.002)
    np.testing.assert_allclose(far.mean(axis=0), near.mean(axis=0), atol=2e-3)


def test_returns_beyond_range_clear_but_are_no_obstacle():
    for device in (CAMERA, LASER):
        volume = mapped([look(device, room(), (0, 0, 1.26))], max_range=1.5).volume
        assert not len(volume.surfels().sources)
        assert volume.states([(1.3, 0.02, 1.26), (1.7, 0, 1.26)]).tolist() == [
            State.FREE,
            State.UNKNOWN,
        ]


def test_invalid_readings_are_no_evidence():
    frame = look(CAMERA, room(), (0, 0, 1))
    frame.depth[::2], frame.depth[1::2] = 0, 65535
    points = np.array([[np.nan, 1, 1], [np.inf, 0, 0], [0, 0, 0], [1e30, 0, 0]], "f4")
    volume = mapped([frame, ScanFrame(stamp_s=0, pose=np.eye(4), points=points)]).volume
    assert not volume.blocks.masks.any()


def test_the_robot_does_not_map_itself():
    frame = look(LASER, room().post(-0.4, 0, 0.04, (0, 1)), (0, 0, 0.3))
    frame.base = np.eye(4)
    for footprint, count in (((), 1), ("0.3,0.2,-0.5,0.2,-0.5,-0.2,0.3,-0.2", 0)):
        points = mapped([frame], footprint=footprint).volume.surfels().points_m
        assert min(np.sum(np.hypot(*points[:, :2].T) < 1), 1) == count


def test_a_cloud_keeps_its_own_colours():
    frame = look(LASER, room(), (0, 0, 0.3))
    frame.rgb = np.full((len(frame.points), 3), (200, 100, 50), np.uint8)
    assert np.unique(mapped([frame]).volume.surfels().colours, axis=0).tolist() == [
        [200, 100, 50, 1]
    ]


def test_malformed_frames_are_refused():
    frame = look(CAMERA, room(), (0, 0, 1))
    for wrong in (
        {"depth": frame.depth / 1000},
        {"depth": frame.depth.T},
        {"pose": 0 * frame.pose},
    ):
        with pytest.raises(InputError):
            replace(frame, **wrong)
    with pytest.raises(InputError, match="shape"):
        ScanFrame(stamp_s=0, pose=np.eye(4), points=np.zeros((5, 2)))


def test_an_absurd_range_is_refused():
    with pytest.raises(InputError, match="lower --max-range"):
        mapped([look(LASER, room(), (0, 0, 1))], max_range=200)

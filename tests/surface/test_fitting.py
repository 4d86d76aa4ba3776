"""`fit` on shapes whose surface is known."""

import numpy as np
import pytest
import torch
from plyfile import PlyData
from scipy.sparse import coo_matrix, csgraph
from scipy.spatial import cKDTree

from amodal_recon.api import FitSettings, InputError, fit
from amodal_recon.geometry.triangles import TriangleGrid
from amodal_recon.simulation.devices import Lidar
from amodal_recon.surface import lattice, scenes
from amodal_recon.surface.clouds import clean, looks_like_an_object
from amodal_recon.surface.contours import Triangles
from amodal_recon.surface.fitter import Diverged
from amodal_recon.surface.hull import visual_hull
from amodal_recon.surface.neighbourhoods import denoised
from worlds import look, patch, room, sphere

UTM = np.array([691_000.123, 5_334_000.456, 520.0])


def fitted(points, output=None, **settings):
    return fit(points, output, FitSettings(threads=1, **settings))


def rim_and_pieces(surface):
    """The vertices on edges that only one face has, and the number of connected pieces."""
    edges = np.sort(np.stack([surface.faces, np.roll(surface.faces, 1, 1)], -1).reshape(-1, 2))
    keys, counts = np.unique(edges @ [1 << 32, 1], return_counts=True)
    graph = coo_matrix((np.ones(len(edges)), edges.T), (len(surface.vertices),) * 2)
    rim = surface.vertices[keys[counts == 1] >> 32]
    return rim, csgraph.connected_components(graph, directed=False)[0]


def torus(rng, count):
    a, b = rng.uniform(0, 2 * np.pi, (2, count))
    return np.c_[(350 + 120 * np.cos(b))[:, None] * np.c_[np.cos(a), np.sin(a)], 120 * np.sin(b)]


def to_torus(points):
    return np.hypot(np.hypot(*points[:, :2].T) - 350, points[:, 2]) - 120


def test_a_dirty_torus_in_millimetres_far_away_is_closed_and_keeps_its_hole(rng, tmp_path):
    points = torus(rng, 900) + rng.normal(0, 3, (900, 3))
    junk = [(np.nan, 0, 0), (0, np.inf, 0), (1e9, 0, 0), (0, 0, 1500), (1200, 0, 0)]
    surface = fitted(np.r_[points, points[:300], junk] + UTM, tmp_path / "t.ply", steps=120)
    vertices = PlyData.read(tmp_path / "t.ply")["vertex"]
    assert np.array_equal(vertices["y"], surface.vertices[:, 1]) and set(vertices["source"]) == {1}
    assert surface.kind == "object" and len(surface.notices) == 2
    assert np.abs(to_torus(surface.vertices - UTM)).mean() < 5
    rim, pieces = rim_and_pieces(surface)
    assert (len(rim), pieces, 2 * len(surface.vertices)) == (0, 1, len(surface.faces))  # one hole

    probes = rng.uniform(-900, 900, (500, 3))
    probes[:100] = torus(rng, 100) + rng.normal(0, 30, (100, 3))
    np.testing.assert_allclose(surface.distance(probes + UTM), to_torus(probes), atol=25)
    slopes = np.column_stack([to_torus(probes + step) - to_torus(probes) for step in np.eye(3)])
    assert np.median(np.sum(surface.gradient(probes + UTM) * slopes, axis=1)) > 0.99


def test_sight_does_not_leak_through_a_gap_in_the_points(rng):
    points = sphere(rng, 1000, 0.4)
    hull = visual_hull(points[points[:, 2] < 0.39], 0.045, 1)
    inside, outside = (hull.distances(sphere(rng, 200, radius)) for radius in (0.3, 0.5))
    assert -0.11 < np.median(inside) < -0.04 and hull.distances(np.zeros((1, 3))) < -0.15
    assert np.quantile(np.abs(outside - 0.1), 0.9) < 0.04


def test_denoising_flattens_a_plane_and_does_not_shrink_it(rng):
    flat = rng.uniform(-0.5, 0.5, (1000, 3)) * (1, 1, 0)
    points = denoised(flat + rng.normal(0, 0.02, flat.shape), 0.02, 30)
    assert points[:, 2].std() < 0.009 and points[:, 0].std() > 0.97 * flat[:, 0].std()


def test_tiles_join_into_one_sheet_that_ends_with_the_points(rng, monkeypatch):
    monkeypatch.setattr(scenes, "SIDE", 24)
    x, y = rng.uniform(0, 6, (2, 14_000))
    points = np.c_[x, y, 0.4 * np.sin(x) * np.cos(y) + rng.normal(0, 0.003, len(x))]
    surface = fitted(points + UTM)
    x, y, z = (surface.vertices - UTM).T
    assert surface.kind == "scene" and np.abs(z - 0.4 * np.sin(x) * np.cos(y)).max() < 0.02
    assert np.abs(np.r_[x, y] - 3).max() < 3 + surface.cell
    rim, pieces = rim_and_pieces(surface)
    assert pieces == 1 and np.abs(rim - UTM - 3)[:, :2].max(axis=1).min() > 2.75
    assert Triangles(surface.vertices, surface.faces).vertex_normals()[:, 2].min() > 0.7
    assert surface.distance(np.add(UTM, (np.pi, 3, 0.2))) == pytest.approx(0.186, abs=0.015)


def test_a_dense_ball_is_closed_and_faces_outward(rng):
    surface = fitted(sphere(rng, 6000, 2) + rng.normal(0, 0.003, (6000, 3)))
    assert surface.kind == "scene" and not len(rim_and_pieces(surface)[0])
    np.testing.assert_allclose(surface.distance([(0, 0, -1), (0, 0, -3)]), [-1, 1], atol=0.03)


@pytest.fixture(scope="module")
def scan():
    """A room with a screen of slats, through which rays pass."""
    shape = room()
    for y in np.arange(-1, 1, 0.25):
        shape.box((1.5, 1.53), (y, y + 0.17), (0, 2))
    points = look(Lidar(16, 900, (-35, 25), 0.005), shape, (0, 0, 1)).points
    return shape.scene(), points[np.isfinite(points[:, 0])].astype(float)


@pytest.mark.parametrize("objective", ["sdro", "wdro"])
def test_a_scan_is_filled_between_its_rings_but_not_where_rays_passed(scan, objective):
    (scene, returns), origin = scan, np.array([0, 0, 1.0])
    surface = fitted(returns + origin, sensor_origin=origin, objective=objective, cell_size=0.07)
    assert np.quantile(scene.distance_m(surface.vertices, 0.2), 0.9) < 0.03
    between = look(Lidar(15, 300, (-33, 23), 0, 0), room(), origin).points + origin
    assert cKDTree(surface.vertices).query(between[between[:, 0] < 1])[0].max() < 0.15
    grid = TriangleGrid(surface.vertices[surface.faces], 0.2)
    shares, faces = grid.cast(origin, returns)
    behind_m = (1 - shares) * np.abs(np.sum(returns * grid.normals[faces], axis=1))
    assert behind_m.max() < 0.071
    found = surface.distance([(-2.82, 0, 1), (-3.22, 0, 1)])
    np.testing.assert_allclose(found, [0.2, -0.2], atol=0.01)


def test_a_scan_in_its_own_frame_needs_no_origin(data):
    from amodal_recon.recordings.point_files import read_points
    from amodal_recon.surface.clouds import is_seen_from, lies_on_lines

    points = read_points(min((data / "lidar_hall/scans").iterdir())).astype(float)
    assert lies_on_lines(points) and is_seen_from(points, np.zeros(3))
    assert not is_seen_from(points, np.array([30, 10, 0]))


def test_sparse_shapes_are_objects_and_sheets_are_not(rng):
    assert looks_like_an_object(torus(rng, 1000))
    assert not looks_like_an_object(patch((0, 1), (0, 1)))
    assert fitted(patch((0, 1), (0, 1))).distance((0.5, 0.5, 0.1)) == pytest.approx(0.1, abs=1e-3)


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        (np.eye(3), "3 finite points"),
        (np.full((99, 3), np.nan), "0 finite points"),
        (np.ones((99, 3)) * UTM, "same place"),
        (np.tile(np.eye(3), (99, 1)), "3 distinct points"),
        (np.arange(99)[:, None] * (1, 2, 3.0) + UTM, "one line"),
        (np.r_[np.arange(99)[:, None] * (1, 2, 3.0), [(1e8, 0, 0)]], "one line"),
        (np.zeros((99, 2)), r"shape \(N, 3\)"),
    ],
)
def test_a_cloud_with_no_surface_is_refused_with_the_cause(points, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        fitted(points, tmp_path / "out/mesh.ply")
    assert not list(tmp_path.iterdir())


def test_a_sensor_origin_far_from_the_cloud_is_refused(scan):
    with pytest.raises(InputError, match="--sensor-origin"):
        fitted(scan[1], sensor_origin=(1e5, 0, 0))


def test_a_scene_leaves_out_the_tiles_that_diverge(monkeypatch):
    monkeypatch.setattr(lattice.Tile, "misfit", lambda tile: float(tile._corner[0] > 0))
    surface = fitted(patch((0, 12), (0, 1)), cell_size=0.05)
    assert "diverged" in surface.notices[0] and 8.5 < surface.vertices[:, 0].max() < 9.5


def test_cleaning_leaves_the_users_array_alone(rng):
    points = sphere(rng, 100, 1) + 5
    before = points.copy()
    clean(points)
    assert np.array_equal(points, before)


@pytest.mark.parametrize("fault", [np.nan, 50])
def test_a_fit_keeps_its_best_state_and_reports_if_it_has_none(monkeypatch, fault):
    points = 10 * patch((0, 2), (0, 2), 0.03)
    normals = np.tile([0, 0, 1.0], (len(points), 1))

    def spoil_after(good_share):
        def descend(tile, share):
            tile.field.values.add_(torch.tensor(fault if share > good_share else 0))

        monkeypatch.setattr(lattice.Tile, "descend", descend)
        return lattice.Tile(points, normals).fit(FitSettings())

    nodes = spoil_after(0.6)
    np.testing.assert_allclose(nodes.values, nodes.cells[:, 2] - 0.3, atol=1e-5)
    with pytest.raises(Diverged):
        spoil_after(0)


def test_a_small_noisy_patch_of_ground_is_not_closed_like_an_object(rng):
    x, y = rng.uniform(0, 3, (2, 2000))
    points = np.c_[x, y, np.sin(x / 3) * np.cos(y / 2) + rng.normal(0, 0.005, len(x))]
    assert fit(points).kind == "scene"

"""Fitted surface in the map."""

import numpy as np
import pytest

from amodal_recon.api import State, load_volume, save_volume
from amodal_recon.live.live_map import LiveMap
from amodal_recon.live.settings import MapperSettings
from amodal_recon.live.tile_requests import TileRequests
from amodal_recon.mapping.terrain import Terrain
from amodal_recon.simulation.devices import Lidar
from amodal_recon.simulation.shapes import Shape
from amodal_recon.surface import lattice
from amodal_recon.surface.gap_fitter import GapFitter
from amodal_recon.surface.map_gaps import read_gaps
from worlds import contents, look, mapped, patch, room, wall_with_door

LIDAR = Lidar(16, 1800, noise_m=0.005, pose_error_m=0)
LOW_ROBOT = {"voxel_size": 0.1, "robot_height": 0.38, "threads": 1}


@pytest.mark.parametrize("distance_m", [12.03, 16.03])  # a beam meets its foot, or the floor first
@pytest.mark.parametrize("backdrop", [True, False])
def test_a_wall_between_the_beams_is_lethal_and_its_doorway_open(distance_m, backdrop):
    mapper = mapped([look(LIDAR, wall_with_door(distance_m, backdrop), (0, 0, 0.25))], **LOW_ROBOT)
    wall, before = patch((distance_m, distance_m + 0.01), (0.6, 3)), mapper.grids()
    assert not mapper.fit() and np.mean(before.at("completed_map", wall) == 100) < 0.1
    grids, known = mapper.grids(), before.centres_m(before.map >= 0)
    assert np.mean(grids.at("completed_map", wall) == 100) > 0.95
    assert np.all(grids.at("completed_map", patch((1, distance_m + 1), (-0.39, 0.4))) != 100)
    assert np.array_equal(grids.at("map", known), before.at("map", known))
    assert np.sum(grids.map >= 0) == len(known)


@pytest.mark.parametrize("floor_m", [0.01, 0.05, 0.09])
def test_a_floor_between_rings_is_whole_and_level_and_survives_saving(floor_m, tmp_path):
    floor = Shape().level((-9, 9), (-9, 9), floor_m)
    mapper = mapped([look(LIDAR, floor, (0, 0, 1))], voxel_size=0.1, threads=1)
    mapper.fit()
    mesh = mapper.mesh()
    a, b, c = mesh.vertices_m[mesh.faces].swapaxes(0, 1)
    in_band = np.abs(np.hypot(*((a + b + c) / 3)[:, :2].T) - 5) < 1
    assert np.cross(b - a, c - a)[in_band, 2].sum() / 2 == pytest.approx(20 * np.pi, rel=0.01)
    assert np.abs(a[in_band, 2] - floor_m).max() < 0.01 and mesh.sources.max() == State.FITTED
    assert not np.any(mapper.grids().completed_map == 100)
    save_volume(mapper.volume, tmp_path / "v")
    assert contents(load_volume(tmp_path / "v")) == contents(mapper.volume)


def test_the_aisle_between_two_tables_stays_open():
    shape = room().box((1, 1.7), (-1, 1), (0, 0.72)).box((2.3, 3), (-1, 1), (0, 0.72))
    frames = [look(LIDAR, shape, (x, 0, 1)) for x in (-0.4, -0.25, -0.1)]
    mapper = mapped(frames, voxel_size=0.05, threads=1)
    mapper.fit()
    assert np.all(mapper.grids().at("completed_map", patch((1.8, 2.2), (-1, 1))) != 100)


@pytest.fixture
def mapper():
    return mapped([look(LIDAR, room(), (0, 0, 0.6))], threads=1)


def test_a_spent_budget_and_a_diverged_fit_are_reported(mapper, monkeypatch):
    settings = mapper.settings
    mapper.settings = settings.model_copy(update={"fit_budget": 1e-9})
    assert "raise --fit-budget" in mapper.fit()[0] and mapper.mesh().sources.any()
    monkeypatch.setattr(lattice, "RATE", np.nan)
    mapper.settings = settings
    assert "diverged" in mapper.fit()[0] and not mapper.mesh().sources.any()


def test_a_tile_goes_on_from_its_last_fit(mapper, monkeypatch):
    gaps, fitter = read_gaps(Terrain(mapper.volume, mapper.settings), (0, 0, 0)), GapFitter()
    first = fitter.fit(gaps, "a")
    monkeypatch.setattr(lattice, "RATE", 0)
    np.testing.assert_allclose(fitter.fit(gaps, "a").points_m, first.points_m, atol=1e-5)
    assert not np.array_equal(fitter.fit(gaps, "b").points_m, first.points_m)


def test_tiles_go_out_one_at_a_time_nearest_first_and_again_only_if_changed():
    live, requests = LiveMap(MapperSettings(**LOW_ROBOT)), TileRequests()
    clock = iter(np.arange(0, 1e4, 0.5))

    def see(shape):
        live.add(look(LIDAR, shape, (1, 1, 0.6)), "map")
        live.refresh()

    def drain():
        regions = []
        for _ in range(150):
            if request := requests.due(live.epoch, now_s := next(clock)):
                assert not requests.due(live.epoch, now_s + 0.4)
                regions.append(request.gaps.region_m)
                requests.note_answer(regions[-1])
        assert not requests.waiting
        return np.array(regions)

    see(wall_with_door(12.03))
    regions = drain()
    away_m = np.linalg.norm(np.clip((1, 1, 0.6), *regions.swapaxes(0, 1)) - (1, 1, 0.6), axis=1)
    assert len(regions) > 5 and np.all(np.diff(away_m) > -1e-6)
    see(wall_with_door(12.03))
    assert not len(drain())
    see(wall_with_door(12.03).box((7, 7.5), (2, 2.5), (0, 1)))
    changed_m = drain()[:, 0, :2]
    assert [4.8, 0] in changed_m.round(3).tolist() and len(changed_m) < len(regions) / 2

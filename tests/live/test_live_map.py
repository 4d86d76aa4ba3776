import copy
import itertools

import numpy as np
import pytest

from amodal_recon.api import InputError, Settings, load_volume, save_volume
from amodal_recon.geometry import poses
from amodal_recon.geometry.boxes import Box
from amodal_recon.live import live_map
from amodal_recon.live.live_map import LiveMap, OtherMap
from amodal_recon.live.settings import MapperSettings
from amodal_recon.mapping.copying import snapshot
from amodal_recon.mapping.grids import NAMES, make_grids
from amodal_recon.mapping.guesses import write_guess
from amodal_recon.sensors.frames import Jump
from amodal_recon.sensors.localiser import place
from amodal_recon.simulation.devices import Lidar
from amodal_recon.simulation.rooms import make_flat
from amodal_recon.simulation.shapes import Shape
from amodal_recon.simulation.tours import tour
from worlds import CAMERA, EXACT_CAMERA, contents, look, mapped, patch, room, sheet, turn_around


def feed(live, frames, world="map"):
    for i, frame in enumerate(frames):
        live.add(frame, world)
        live.refresh()
        if i % 3 == 0:
            settle(live)
    return settle(live)


def settle(live):
    keeper = live.epoch.keeper
    if survey := keeper.terrain.start_survey():
        keeper.terrain.accept(survey.run())
    live.refresh()
    return keeper.grids()


def moved(frame, x, y=0.0):
    frame = copy.deepcopy(frame)
    place(frame, poses.from_angles((x, y, 0)))
    return frame


@pytest.mark.parametrize("device", [EXACT_CAMERA, Lidar(16, 400)])
@pytest.mark.parametrize("seed", [1, 2])
def test_grids_kept_up_frame_by_frame_equal_those_made_at_once(device, seed):
    live = LiveMap(MapperSettings())
    feed(live, tour(make_flat(seed), device, 30, 0.8, 0.2 * (device is EXACT_CAMERA)))
    write_guess(live.epoch.volume, sheet(-0.6))
    kept, whole = settle(live), make_grids(live.epoch.volume, Settings())
    places = whole.centres_m((whole.completed_map >= 0) | (whole.risk != 30))
    for name in NAMES:
        assert np.mean(kept.at(name, places) == whole.at(name, places)) > 0.99


def test_a_ramp_stays_free_and_a_drop_stays_blocked_as_the_robot_goes_on():
    shape = Shape().level((-4, 2), (-2, 2), 0).level((10, 16), (-2, 2), 0.8)
    shape.quad([(2, -2, 0), (10, -2, 0.8), (10, 2, 0.8), (2, 2, 0)]).level((16, 24), (-4, 4), 0.3)
    scene, frames = shape.scene(), []
    for x in np.arange(-2, 14.6, 0.3):
        frames.append(look(CAMERA, scene, (x, 0, 0.9 + np.clip(x - 2, 0, 8) / 10), pitch=0.35))
    live = LiveMap(MapperSettings())
    grids = feed(live, frames + [look(CAMERA, scene, (13, 0, 1.7), np.pi, 0.35)] * 4)
    assert np.mean(grids.at("map", patch((0, 15.5), (-0.5, 0.5))) == 0) > 0.99
    assert np.all(grids.at("map", patch((16.1, 16.3), (-0.4, 0.4))) == 100)


def test_the_grids_grow_seldom_and_keep_what_they_held():
    frame, live, boxes = (
        look(EXACT_CAMERA, room(), (0, 0, 1), pitch=0.3),
        LiveMap(MapperSettings()),
        set(),
    )
    for x in range(0, 100, 4):
        grids = feed(live, [moved(frame, x)])
        boxes.add(live.epoch.keeper.canvas.box)
    assert 2 < len(boxes) < 9
    assert np.all(grids.at("map", [(3.02, 0), (99.02, 0)]) == 100)


def test_a_window_bounds_the_map_and_keeps_what_is_near():
    frame, live = (
        look(EXACT_CAMERA, room(), (0, 0, 1), pitch=0.3),
        LiveMap(MapperSettings(window=12)),
    )
    sizes = []
    for x in range(0, 200, 4):
        grids = feed(live, [moved(frame, x)])
        volume = live.epoch.volume
        sizes.append(
            (volume.block_count, len(volume.blocks.surfels), len(volume.track), grids.map.size)
        )
        assert grids.at("map", (x + 3.02, 0)) == 100 and grids.at("map", (x + 2, 0)) == 0
    assert np.all(np.max(sizes[25:], axis=0) <= np.max(sizes[:25], axis=0))
    assert grids.at("map", (195.02, 0.2)) == 100 and grids.at("map", (3.02, 0)) == -1


def test_a_stray_pose_far_away_does_not_blow_up_the_grids(monkeypatch):
    monkeypatch.setattr(live_map, "MAX_CELLS", 1 << 20)
    frame, live = look(EXACT_CAMERA, room(), (0, 0, 1), pitch=0.3), LiveMap(MapperSettings())
    grids = feed(live, [frame, moved(frame, 5000, 5000), frame])
    assert live.is_too_large and grids.map.size <= 1 << 20 and grids.at("map", (3.02, 0)) == 100


def test_a_snapshot_is_whole_and_stays_as_it_was(tmp_path):
    mapper = mapped(turn_around(room(), device=EXACT_CAMERA), voxel_size=0.03)
    write_guess(mapper.volume, sheet(3.5))
    before, steps = contents(mapper.volume), snapshot(mapper.volume)
    with pytest.raises(StopIteration) as done:
        for count in itertools.count():  # noqa: B007
            next(steps)
    mapper.add(look(EXACT_CAMERA, room().box((1, 2), (-1, 1), (0, 1)), (0, 0, 1)))
    save_volume(done.value.value, tmp_path / "copy")
    assert count > 1 and contents(load_volume(tmp_path / "copy")) == before != contents(
        mapper.volume
    )


def test_a_better_frame_drops_the_map_but_not_one_that_was_loaded():
    frame, live = look(EXACT_CAMERA, room(), (0, 0, 1)), LiveMap(MapperSettings())
    feed(live, [frame], "base_link")
    grids = feed(live, [moved(frame, 0, 8)], "odom")
    assert grids.at("map", [(3.02, 0), (3.02, 8)]).tolist() == [-1, 100]

    loaded = LiveMap(MapperSettings(), mapped([frame]).volume)
    with pytest.raises(InputError, match="in 'map' but the robot is in 'odom'"):
        loaded.add(frame, "odom")
    loaded.add(Jump(0, poses.from_angles((1, 0, 0)), np.zeros(3), new_frame=True), "map")
    grids = feed(loaded, [moved(frame, 0, 8)])
    assert np.all(grids.at("map", [(3.02, 0), (3.02, 8)]) == 100)


def test_risk_covers_another_map_and_has_no_base_cost_where_that_is_free():
    live, free = LiveMap(MapperSettings()), np.zeros((200, 500), bool)
    free[:, 300:] = True
    live.other = OtherMap("map", (-10.0, -10.0), 0.1, free)
    grids = feed(live, [look(EXACT_CAMERA, room(), (0, 0, 1))])
    assert grids.at("risk", [(19.9, 0), (20.1, 0), (39.9, 9.9), (30, 10.1)]).tolist() == [
        30,
        -1,
        -1,
        30,
    ]
    assert grids.at("map", (30, 0)) == -1


def test_boxes_agree_with_sets_of_cells(rng):
    cells = np.array(list(itertools.product(range(-6, 12), repeat=2)))
    for _ in range(200):
        a, b = (Box(*rng.integers(-5, 10, 4).tolist()) for _ in range(2))
        assert (a & b).area == np.sum(a.holds(cells) & b.holds(cells))
        assert (a | b).area == Box.around(cells[a.holds(cells) | b.holds(cells)]).area


def test_a_jump_moves_only_what_was_added_to_a_loaded_map():
    frame = look(EXACT_CAMERA, room(), (0, 0, 1), pitch=0.3)
    loaded = mapped([moved(frame, 0, y / 4) for y in range(8)]).volume
    live = LiveMap(MapperSettings(), loaded)
    feed(live, [moved(frame, 20)])
    name, old = live.epoch.name, make_grids(loaded, Settings())
    live.add(Jump(0, poses.from_angles((1, 0, 0)), np.array([20.0, 0, 1]), False), "map")
    grids, places = settle(live), patch((0.02, 4), (-2.98, 5))
    assert live.epoch.volume is loaded and live.epoch.name != name
    assert grids.at("map", [(20.6, 0), (23.02, 0), (24.02, 0)]).tolist() == [-1, 0, 100]
    assert np.all(grids.at("map", places) == old.at("map", places))


def test_the_robot_never_leaves_a_small_window_of_large_voxels():
    frame = look(EXACT_CAMERA, room(), (0, 0, 1), pitch=0.3)
    live = LiveMap(MapperSettings(window=4, voxel_size=0.1))
    for x in range(20):
        assert feed(live, [moved(frame, x)]).at("map", (x + 3.02, 0)) == 100

import numpy as np

from amodal_recon.live.grid_feed import GridFeed
from amodal_recon.live.inbox import Inbox, Letter
from amodal_recon.live.live_map import LiveMap
from amodal_recon.live.mesh_feed import MeshFeed
from amodal_recon.live.pulse import Pulse
from amodal_recon.live.requests import Requests
from amodal_recon.live.settings import MapperSettings
from amodal_recon.mapping.guesses import write_guess
from amodal_recon.mapping.meshing import Mesher
from messages import EPOCH_S, image
from worlds import EXACT_CAMERA, look, room, sheet


def see(live, shape, position=(0, 0, 1), yaw=0.0):
    live.add(look(EXACT_CAMERA, shape, position, yaw, 0.3), "map")
    live.refresh()


def test_patches_repeat_lately_changed_cells_and_whole_grids_are_rare():
    live, feed = LiveMap(MapperSettings()), GridFeed(MapperSettings())

    def due(now_s):
        return {piece.name: piece.cells for piece in feed.due(live.epoch, lambda: now_s)}

    see(live, room())
    assert due(0) == {"map": None, "completed_map": None, "risk": None} and not due(0.1)
    see(live, room(), yaw=np.pi / 2)
    first = due(0.2)
    see(live, room(), yaw=-np.pi / 2)
    second = due(0.3)
    assert "risk" not in first | second
    assert first["map"] | second["map"] == second["map"] != first["map"]  # a lost patch is made up
    assert due(1.1) == {**second, "risk": None} and not due(4)
    assert due(5.1) == {"map": None}


def test_mesh_chunks_add_up_to_the_mesh_through_changes_and_a_moving_window():
    live, feed, shown, now_s = LiveMap(MapperSettings(window=10)), MeshFeed(), {}, 0.0
    floor = room().level((3.1, 30), (-3, 3), 0)
    for x in (0, 1, 8, 16):
        see(live, floor, (x, 0, 1))
        write_guess(live.epoch.volume, sheet(3.5 - x / 10))
        while batch := feed.due(live.epoch, now_s := now_s + 1.1):
            shown |= {(part.source, part.number): len(part.corners_m) for part in batch.parts}
        assert sum(shown.values()) == 3 * len(Mesher().mesh(live.epoch.volume).faces) > 0
    feed.resend()
    assert feed.due(live.epoch, now_s + 0.1).parts


def test_the_completer_is_asked_once_for_each_change_and_again_if_it_does_not_answer():
    live, requests, corners, now_s = LiveMap(MapperSettings()), Requests(MapperSettings()), [], 0.0
    see(live, room())
    lost = requests.due(live.epoch, now_s)
    assert not requests.due(live.epoch, 1)
    now_s = 10.0
    while request := requests.due(live.epoch, now_s := now_s + 0.3):
        corners.append(tuple(request.window.centre_m[:2]))
        write_guess(live.epoch.volume, sheet(3.5))
        requests.note_answer(now_s)
    assert tuple(lost.window.centre_m[:2]) in corners and len(corners) == len(set(corners)) > 1


def test_the_inbox_keeps_a_burst_but_thins_an_overload():
    inbox = Inbox()
    for i in range(15):
        inbox.put(Letter("/points", "PointCloud2", None, 10**6, i / 10, 0), True)
    assert len(inbox) == 15 and not inbox.dropped
    for i in range(15, 100):
        inbox.put(Letter("/points", "PointCloud2", None, 10**6, i / 10, 0), True)
    assert [letter.arrived_s for letter in inbox.take(0)] == [9.8] and inbox.dropped[
        "/points"
    ] == 98


def test_gaps_in_large_messages_are_put_down_to_the_transport():
    for steps, is_lossy in (
        ([1] * 20, False),
        ([1] * 9 + [30] + [1] * 9, False),
        ([1, 4, 2, 1, 7] * 4, True),
    ):
        pulse = Pulse()
        for time_s in np.cumsum(steps) / 10:
            pulse.note(
                image(np.zeros((480, 640), "u2"), "16UC1", time_s=time_s), 0, EPOCH_S + time_s
            )
        assert bool(pulse.faults(0, is_thinned=False)) == is_lossy
        assert not pulse.faults(0, is_thinned=True)

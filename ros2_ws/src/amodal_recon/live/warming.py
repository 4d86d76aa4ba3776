"""Runs every kernel once, so that none is compiled or loaded while a robot depends on the map."""

import numpy as np

from amodal_recon.completion.prediction import Completer, predict
from amodal_recon.completion.window import LEVELS, SIDE, Window
from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.live.live_map import LiveMap
from amodal_recon.live.mesh_feed import MeshFeed
from amodal_recon.live.requests import Requests
from amodal_recon.live.settings import MapperSettings
from amodal_recon.live.tile_requests import TileRequests
from amodal_recon.mapping.guesses import Guess, write_guess
from amodal_recon.mapping.meshing import Mesher
from amodal_recon.mapping.reposing import Correction
from amodal_recon.mapping.volume import State
from amodal_recon.sensors.frames import ColourView, DepthFrame, Jump, ScanFrame
from amodal_recon.sensors.rvl import decode_rvl
from amodal_recon.surface.map_gaps import Gaps


def warm_mapper() -> None:
    """Maps a wall a metre ahead."""
    live, camera = LiveMap(MapperSettings(window=8, threads=1)), Camera.with_view(32, 24, 60)
    pose = poses.from_angles((0, 0, 0.5)) @ poses.BODY_FROM_OPTICAL
    depth = np.full(camera.shape, 1000, np.uint16)
    colour = ColourView(np.zeros((*camera.shape, 3), np.uint8), camera, pose)
    for frame in (
        DepthFrame(
            stamp_s=0, pose=pose, depth=depth, metres_per_unit=0.001, camera=camera, colour=colour
        ),
        ScanFrame(stamp_s=0, pose=pose, base=np.eye(4), points=camera.rays().reshape(-1, 3)),
        Jump(0, np.eye(4), np.zeros(3), new_frame=False),
    ):
        live.add(frame, "map")
        live.refresh()
    assert live.epoch
    volume, shift = live.epoch.volume, poses.from_angles((0.1, 0, 0))
    volume.track = [volume.track[0]._replace(travel=travel_m) for travel_m in (0, 1, 2)]
    Correction(volume, Jump(0, shift, np.zeros(3), new_frame=False), settled_m=1.5).moved()
    up, region_m = np.array([[0.0, 0, 1]]), np.array([[-2.0] * 3, [2.0] * 3])
    write_guess(live.epoch.volume, Guess(State.PREDICTED, region_m, up, up, np.ones(1), 0.1))
    live.epoch.keeper.grids()
    Requests(MapperSettings()).due(live.epoch, 0)
    TileRequests().due(live.epoch, 0)
    MeshFeed().due(live.epoch, 0)
    Mesher(1).mesh(live.epoch.volume)
    decode_rvl(np.array([0, 0, 0, 0x10], np.uint8), 1, 1)


def warm_fitter() -> None:
    from amodal_recon.surface.gap_fitter import GapFitter

    floor_m, region_m = (
        np.indices((9, 9, 1)).reshape(3, -1).T / 10,
        np.array([[0.0] * 3, [1.0] * 3]),
    )
    normals = np.tile([0.0, 0, 1], (len(floor_m), 1))
    GapFitter().fit(Gaps(region_m, 0.1, floor_m, normals, np.ones(len(floor_m), bool)))


def warm_completer(completer: Completer) -> None:
    occupied, free = np.zeros((2, SIDE, SIDE, LEVELS), np.uint8)
    occupied[:, :, 3] = 1
    predict(Window(np.zeros(3), 0, occupied, free), completer)

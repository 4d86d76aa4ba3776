"""The PointCloud2 messages between nodes: a window, view or tile out; guessed surface back.

Their frame_id is "amodal:" and then JSON that places them. No transform leads to such a frame, so
neither a costmap nor a mapper can take a guess for a measurement.
"""

import json
from array import array
from dataclasses import astuple
from typing import Any

import numpy as np
from sensor_msgs.msg import PointCloud2, PointField

from amodal_recon.completion.views import View
from amodal_recon.completion.window import CELL_M, LEVELS, SIDE, Window
from amodal_recon.errors import InputError
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.live.keyframe_feed import Keyframe
from amodal_recon.live.requests import Request
from amodal_recon.live.tile_requests import TileRequest
from amodal_recon.mapping.guesses import Answer, Guess, Maker
from amodal_recon.mapping.volume import State
from amodal_recon.sensors.frames import ColourFrame, ColourView, DepthFrame
from amodal_recon.sensors.streams import OWN_FRAME
from amodal_recon.surface.map_gaps import MARGIN, Gaps, cell_m
from amodal_recon.surface.map_gaps import SIDE as TILE_SIDE

VERSION = 3
OCCUPIED = 3  # the state of a window's cell; below it, the number of its halves that are free
ORIENTED = ("x", "y", "z", "normal_x", "normal_y", "normal_z")
MAX_REGION_M, MAX_PATCH_M = 50.0, 1.0


def _cloud(values: Array, fields: list[PointField], **facts: Any) -> PointCloud2:
    height, width, _ = values.shape
    step = values.shape[2] * values.itemsize
    cloud = PointCloud2(height=height, width=width, fields=fields, is_dense=True)
    cloud.point_step, cloud.row_step = step, step * width
    cloud.data = array("B", values.tobytes())
    cloud.header.frame_id = OWN_FRAME + json.dumps({"version": VERSION, **facts})
    return cloud


def _facts(cloud: PointCloud2) -> dict[str, Any]:
    facts = json.loads(cloud.header.frame_id.removeprefix(OWN_FRAME))
    if facts["version"] != VERSION:
        raise InputError("it comes from another release: run the same one on each computer.")
    return facts


def from_request(request: Request) -> PointCloud2:
    """Organised: a row for each y, a point for each x, and a byte for each height."""
    window = request.window
    field = PointField(name="state", datatype=PointField.UINT8, count=LEVELS)
    states = np.where(window.occupied, np.uint8(OCCUPIED), window.free)
    place = {"centre": window.centre_m.tolist(), "yaw": window.yaw_rad, "cell": CELL_M}
    return _cloud(states, [field], epoch=request.epoch, **place)


def to_request(cloud: PointCloud2) -> Request:
    try:
        facts = _facts(cloud)
        states = np.frombuffer(cloud.data, np.uint8).reshape(SIDE, SIDE, LEVELS)
        place = np.array(facts["centre"], float).reshape(3), float(facts["yaw"])
        occupied = (states == OCCUPIED).astype(np.uint8)
        return Request(str(facts["epoch"]), Window(*place, occupied, states * (states < OCCUPIED)))
    except (ValueError, KeyError, TypeError):
        raise InputError("it is not a window of the map.") from None


def from_view(view: View, **more: Any) -> PointCloud2:
    """One row of bytes: the depth image if there is one, then the colour image if there is one."""
    images, facts = [], dict[str, Any](stamp=view.stamp_s, pose=view.pose.tolist(), **more)
    if isinstance(view, DepthFrame):
        images.append(view.depth.astype("<u2").tobytes())
        facts |= {"depth": astuple(view.camera), "unit": view.metres_per_unit}
    if view.colour:
        images.append(view.colour.rgb.tobytes())
        facts |= {"colour": astuple(view.colour.camera), "colour_pose": view.colour.pose.tolist()}
    field = PointField(name="byte", datatype=PointField.UINT8, count=1)
    return _cloud(np.frombuffer(b"".join(images), np.uint8)[None, :, None], [field], **facts)


def to_view(cloud: PointCloud2) -> View:
    try:
        facts, data, colour = _facts(cloud), np.frombuffer(cloud.data, np.uint8), None
        stamp_s, pose = float(facts["stamp"]), np.array(facts["pose"], float)
        if "colour" in facts:
            camera = Camera(*facts["colour"])
            data, rgb = np.split(data, [-3 * camera.width * camera.height])
            colour = ColourView(
                rgb.reshape(*camera.shape, 3),
                camera,
                np.array(facts["colour_pose"], float).reshape(4, 4),
            )
            if "depth" not in facts:
                return ColourFrame(stamp_s=stamp_s, pose=pose, colour=colour)
        camera = Camera(*facts["depth"])
        return DepthFrame(
            stamp_s=stamp_s,
            pose=pose,
            depth=data.view("<u2").reshape(camera.shape),
            metres_per_unit=float(facts["unit"]),
            camera=camera,
            colour=colour,
        )
    except (ValueError, KeyError, TypeError):
        raise InputError("it is not a view from a mapper.") from None


def from_keyframe(keyframe: Keyframe) -> PointCloud2:
    epoch, world, frame = keyframe
    assert isinstance(frame, View)
    return from_view(frame, epoch=epoch, world=world, sensor=frame.sensor)


def to_keyframe(cloud: PointCloud2) -> Keyframe:
    view, facts = to_view(cloud), _facts(cloud)
    if not (view.colour and {"epoch", "world", "sensor"} <= facts.keys()):
        raise InputError("it is not a keyframe from a mapper.")
    view.sensor = str(facts["sensor"])
    return Keyframe(str(facts["epoch"]), str(facts["world"]), view)


def _oriented(region_m: Array, rows: Array, last: str, **facts: Any) -> PointCloud2:
    """Points are measured from the region's lowest corner, so float32 is exact anywhere."""
    rows = np.c_[rows[:, :3] - region_m[0], rows[:, 3:]].astype("<f4")
    fields = [
        PointField(name=name, offset=4 * i, datatype=PointField.FLOAT32, count=1)
        for i, name in enumerate((*ORIENTED, last))
    ]
    return _cloud(rows[None], fields, region=region_m.tolist(), **facts)


def _from_oriented(cloud: PointCloud2, region: Any) -> tuple[Array, Array, Array, Array]:
    """The region, points, normals, and a last column from 0 to 1."""
    region_m = np.array(region, float).reshape(2, 3)
    rows = np.frombuffer(cloud.data, "<f4").reshape(cloud.width, len(ORIENTED) + 1).astype(float)
    size_m = region_m[1] - region_m[0]
    if not (
        np.all((size_m > 0) & (size_m <= MAX_REGION_M))
        and np.all(np.abs(rows[:, :3]) <= 2 * MAX_REGION_M)
        and np.all(np.abs(np.linalg.norm(rows[:, 3:6], axis=1) - 1) < 0.01)
        and np.all((rows[:, 6] >= 0) & (rows[:, 6] <= 1))
    ):
        raise InputError("its region, points, normals or probabilities are absurd.")
    return region_m, rows[:, :3] + region_m[0], rows[:, 3:6], rows[:, 6]


def from_tile(request: TileRequest) -> PointCloud2:
    epoch, gaps = request
    rows = np.c_[gaps.points_m, gaps.normals, gaps.is_gap]
    return _oriented(gaps.region_m, rows, "gap", epoch=epoch, voxel=gaps.voxel_m)


def to_tile(cloud: PointCloud2) -> TileRequest:
    try:
        facts = _facts(cloud)
        region_m, points_m, normals, is_gap = _from_oriented(cloud, facts["region"])
        epoch, voxel_m = str(facts["epoch"]), float(facts["voxel"])
        if not 0 < voxel_m <= MAX_PATCH_M:
            raise ValueError
        if np.any(np.abs(points_m - region_m[0]) > (TILE_SIDE + 2 * MARGIN) * cell_m(voxel_m)):
            raise ValueError
    except (ValueError, KeyError, TypeError):
        raise InputError("it is not a tile of the map.") from None
    return TileRequest(epoch, Gaps(region_m, voxel_m, points_m, normals, is_gap > 0))


def from_answer(answer: Answer) -> PointCloud2:
    guess = answer.guess
    facts = {"epoch": answer.epoch, "source": guess.source.name.lower(), "patch": guess.patch_m}
    rows = np.c_[guess.points_m, guess.normals, guess.probabilities]
    return _oriented(guess.region_m, rows, "probability", maker=guess.maker.name.lower(), **facts)


def to_answer(cloud: PointCloud2) -> Answer:
    try:
        facts = _facts(cloud)
        source = {"fitted": State.FITTED, "predicted": State.PREDICTED}[facts["source"]]
        if not 0 < (patch_m := float(facts["patch"])) <= MAX_PATCH_M:
            raise InputError("its patches are of an absurd size.")
        guess = Guess(
            source,
            *_from_oriented(cloud, facts["region"]),
            patch_m,
            Maker[str(facts["maker"]).upper()],
        )
        return Answer(str(facts["epoch"]), guess)
    except (ValueError, KeyError, TypeError):
        raise InputError("it is not a result of one of our nodes.") from None

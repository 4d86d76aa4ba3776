"""Adds a frame to the map: free space first, then hits, so that a hit wins."""

import math

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry.poses import invert
from amodal_recon.geometry.vectors import move, row
from amodal_recon.jit import Array, default_threads, kernel, plain
from amodal_recon.mapping import hits as h
from amodal_recon.mapping.depth_fusion import fuse_depth
from amodal_recon.mapping.scan_fusion import fuse_scan
from amodal_recon.mapping.volume import Volume, Waypoint
from amodal_recon.sensors.frames import ColourFrame, DepthFrame, Frame, ScanFrame
from amodal_recon.settings import Settings

MAX_RANGE_VOXELS = 1000
MAX_SWEEP_M = 30.0
TRACK_SPACING_M = 0.2
LEVEL_RAD = math.radians(2)
INDOOR_VOXEL_M, OUTDOOR_VOXEL_M = 0.05, 0.1


def suitable_voxel_m(frame: Frame) -> float:
    """The voxel size for a map that starts with this frame."""
    if not isinstance(frame, ScanFrame) or frame.planar:
        return INDOOR_VOXEL_M
    ranges = np.linalg.norm(frame.points[::7], axis=1)
    ranges = ranges[np.isfinite(ranges) & (ranges > 0)]
    return OUTDOOR_VOXEL_M if np.sum(ranges > 10) > 0.1 * len(ranges) else INDOOR_VOXEL_M


def range_m(frame: Frame, voxel_m: float, settings: Settings) -> tuple[float, float]:
    """The nearest and furthest returns that count."""
    if not isinstance(frame, ScanFrame):
        near, far = 0.1, 5.0
    elif frame.planar or frame.from_camera:
        near, far = 0.1, 8.0 if frame.planar else 5.0
    else:
        near, far = 0.5, 400 * voxel_m
    far = settings.max_range or far
    if far > MAX_RANGE_VOXELS * voxel_m:
        raise InputError(
            f"A range of {far:g} m is over {MAX_RANGE_VOXELS} voxels of {voxel_m:g} m: "
            "lower --max-range or raise --voxel-size."
        )
    return near if settings.min_range is None else settings.min_range, far


def nothing_in_range(frame: Frame, voxel_m: float, settings: Settings) -> InputError:
    near_m, far_m = range_m(frame, voxel_m, settings)
    advice = "--depth-scale and " if isinstance(frame, DepthFrame) else ""
    return InputError(f"no return from {near_m:g} to {far_m:g} m: check {advice}--max-range.")


def fuse(volume: Volume, frame: Frame, settings: Settings) -> int:
    """Returns the number of voxels in which the frame saw a surface."""
    voxel_m, threads = volume.voxel_m, settings.threads or default_threads()
    near_m, far_m = range_m(frame, voxel_m, settings)
    x, y, z = (int(value // 8) * 8 for value in volume.to_voxels(frame.pose[:3, 3])[0])
    anchor = x, y, z

    def from_anchor(poses: Array) -> Array:
        poses = np.array(poses, float, order="C")
        poses[..., :3, 3] = poses[..., :3, 3] / voxel_m - anchor
        return poses

    def paint(hits: Array) -> Array:
        colours = np.zeros((len(hits), 4), np.uint8)
        if view := frame.colour:
            image = plain(view.rgb, np.uint8)
            h.paint(hits, image, view.camera.intrinsics, invert(from_anchor(view.pose)), colours)
        return colours

    _follow(volume, frame, settings)
    if isinstance(frame, ColourFrame):
        return 0
    if isinstance(frame, DepthFrame):
        limits = near_m / voxel_m, far_m / voxel_m
        pose = from_anchor(frame.pose)
        hits, colours = fuse_depth(volume, frame, anchor, pose, limits, paint, threads)
    else:
        limits = near_m / voxel_m, min(far_m, frame.reach_m) / voxel_m
        poses = frame.sweep.poses if frame.sweep else frame.pose[None]
        if np.ptp(poses[:, :3, 3], axis=0).max() > MAX_SWEEP_M:
            poses = np.broadcast_to(frame.pose, poses.shape)  # a glitch of the poses, not motion
        poses = from_anchor(_steady(volume, frame.sensor, poses) if frame.planar else poses)
        index = frame.sweep.index if frame.sweep else np.zeros(len(frame.points), np.uint8)
        hits, samples = fuse_scan(volume, frame.points, index, anchor, poses, limits, threads)
        if frame.rgb is None:
            colours = paint(hits)
        else:
            colours = np.ones((len(hits), 4), np.uint8)
            colours[:, :3] = frame.rgb[samples]
    if frame.base is not None:
        base_from_hits = invert(from_anchor(frame.base)) * voxel_m
        body_m = settings.robot_radius, settings.robot_height
        _drop_robot(hits, base_from_hits, np.array(settings.footprint, float), *map(float, body_m))
    h.add_hits(volume.edit(len(hits), len(hits)), anchor, hits, colours, threads)
    return int(np.count_nonzero(hits[:, h.WEIGHT]))


def _steady(volume: Volume, sensor: str, poses_m: Array) -> Array:
    """A level laser's poses without their wobble, which would scatter returns over layers of
    voxels that later beams never cross, and so never clear."""
    if np.any(np.abs(poses_m[:, 2, 2]) < math.cos(LEVEL_RAD)):
        return poses_m
    z, poses_m = float(poses_m[0, 2, 3]), poses_m.copy()
    if abs(volume.laser_z_m.get(sensor, math.inf) - z) > volume.voxel_m / 2:
        volume.laser_z_m[sensor] = z
    poses_m[:, 2, :2], poses_m[:, 2, 3] = 0, volume.laser_z_m[sensor]
    return poses_m


@kernel
def _drop_robot(
    hits: Array, base_from_hits: Array, outline_m: Array, radius_m: float, height_m: float
) -> None:
    for hit in range(len(hits)):
        (x, y, z), inside = move(base_from_hits, row(hits, hit, h.POINT)), False
        for i in range(0, len(outline_m), 2):  # odd crossings of the outline
            x0, y0, x1, y1 = outline_m[i], outline_m[i + 1], outline_m[i - 2], outline_m[i - 1]
            inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
        if (inside or x * x + y * y < radius_m**2) and z < height_m:
            hits[hit, h.WEIGHT] = 0


def _follow(volume: Volume, frame: Frame, settings: Settings) -> None:
    """Extend the track, from which the ground is grown, and wind the odometer."""
    x, y, base_z = (frame.pose if frame.base is None else frame.base)[:3, 3].tolist()
    sensor_z, odometer = float(frame.pose[2, 3]), volume.blocks.odometer
    if frame.base is None:
        base_z = math.nan
    if isinstance(frame, ScanFrame) and frame.planar and abs(frame.pose[2, 2]) > 0.98:
        # All that a level laser hits is an obstacle, however it is mounted.
        if frame.base is None:
            base_z = 0.0 if sensor_z < settings.robot_height else sensor_z
        base_z = min(base_z, sensor_z - settings.max_step - volume.voxel_m)
    if volume.track:
        last = volume.track[-1]
        step_m = math.dist((x, y), last[:2])
        if step_m < TRACK_SPACING_M:
            if math.isnan(last.base_z) or sensor_z - base_z > last.sensor_z - last.base_z + 0.1:
                volume.track[-1] = last._replace(sensor_z=sensor_z, base_z=base_z)
            return
        odometer[0] += step_m
    volume.track.append(Waypoint(x, y, sensor_z, base_z, frame.base_on_ground, float(odometer[0])))

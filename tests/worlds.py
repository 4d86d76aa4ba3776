"""Small analytic worlds, and sensors to look at them."""

import numpy as np

from amodal_recon.api import Mapper, Settings
from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.simulation.devices import DepthCamera, Lidar
from amodal_recon.simulation.shapes import Shape

CAMERA = DepthCamera()
EXACT_CAMERA = DepthCamera(Camera.with_view(160, 120, 70), 0, 0, 0)
LASER = Lidar(beams=1, columns=720)


def room():
    """6.04 x 5.04 m around the origin, so that no wall lies on a voxel boundary."""
    return Shape((0.8, 0.4, 0.2)).box((-3.02, 3.02), (-2.52, 2.52), (0, 2.52))


def look(device, shape, position, yaw=0.0, pitch=0.0, rng=None, **more):
    scene = shape.scene() if isinstance(shape, Shape) else shape
    rng = rng or np.random.default_rng(0)
    return device.look(scene, poses.from_angles(position, yaw, pitch), rng, **more)


def mapped(frames, **settings):
    mapper = Mapper(Settings(**settings))
    for frame in frames:
        mapper.add(frame)
    return mapper


def turn_around(shape, position=(0, 0, 1), device=CAMERA, pitch=0.3, count=12):
    scene, rng = shape.scene(), np.random.default_rng(0)
    yaws = np.arange(count) * 2 * np.pi / count
    return [look(device, scene, position, yaw, pitch, rng) for yaw in yaws]


def patch(x, y, z=0.0, step=0.05):
    """Points that cover a level rectangle."""
    xs, ys = np.meshgrid(np.arange(*x, step), np.arange(*y, step))
    return np.c_[xs.ravel(), ys.ravel(), np.full(xs.size, z)]


def contents(volume):
    """All that a map holds, in an order that does not depend on its history."""
    count, surfels = volume.block_count, volume.surfels()
    cells, masks = volume.blocks.cells[:count], volume.blocks.masks[:count]
    used = np.flatnonzero(masks.any(axis=(1, 2)))
    blocks, order = used[np.lexsort(cells[used].T)], np.lexsort(surfels.points_m.T)
    parts = cells[blocks], masks[blocks], surfels.values[order], surfels.colours[order]
    return [part.tobytes() for part in parts]

"""Small analytic worlds, and sensors to look at them."""

import numpy as np

from amodal_recon.api import Mapper, Settings, State
from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.mapping.guesses import Guess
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


EVERYWHERE = np.array([(-4, -4, -1), (4, 4, 3)])


def sheet(x, source=State.PREDICTED, probability=0.9):
    """A metre square across the x axis."""
    points = patch((-0.45, 0.5), (0.35, 1.3), x, 0.1)[:, [2, 0, 1]]
    normals = np.tile([1.0, 0, 0], (len(points), 1)) * np.resize([1, -1, -1], (len(points), 1))
    return Guess(source, EVERYWHERE, points, normals, np.full(len(points), probability), 0.1)


def sphere(rng, count, radius):
    points = rng.normal(size=(count, 3))
    return radius * points / np.linalg.norm(points, axis=1, keepdims=True)


def wall_with_door(x, backdrop=True):
    """Across the x axis, with a doorway a metre wide; through that, another wall or open sky."""
    shape, thickness = Shape().level((-3, x + 3), (-4, 4), 0.01), (x, x + 0.15)
    shape.box(thickness, (-4, -0.5), (0, 3)).box(thickness, (0.5, 4), (0, 3))
    shape.box(thickness, (-0.5, 0.5), (2.1, 3))
    return shape.box((x + 3, x + 3.1), (-4, 4), (0, 3)) if backdrop else shape

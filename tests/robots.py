"""What a robot would record while it drives through a room with a box in it."""

import numpy as np

import messages as m
from amodal_recon.api import Mapper, Settings, open_recording
from amodal_recon.geometry import poses
from amodal_recon.simulation.devices import Lidar
from worlds import EXACT_CAMERA, room

SCENE = room().box((1.5, 2), (-1.6, -1), (0, 0.8)).box((-2, -1.7), (1, 2), (0, 1.5)).scene()
CAMERA_MOUNT = poses.from_angles((0.1, 0, 0.6), pitch=0.2)
LASER_MOUNT = poses.from_angles((0, 0, 0.22), yaw=np.pi / 2)
LIDAR_MOUNT = poses.from_angles((0, 0, 0.8))
RNG = np.random.default_rng(0)


def base_at(time_s):
    return poses.from_angles((0.4 * time_s - 0.5, 0.1 * time_s, 0), yaw=0.8 * time_s)


def mounts(time_s=0.0):
    links = [
        ("base_link", "camera_optical", CAMERA_MOUNT @ poses.BODY_FROM_OPTICAL),
        ("base_link", "laser", LASER_MOUNT),
        ("base_link", "lidar", LIDAR_MOUNT),
    ]
    return [(time_s, "/tf_static", m.tf(0, link)) for link in links]


def motion(duration_s=2.0, delay_s=0.0, parent="odom", base=base_at):
    times = np.arange(0, duration_s + 0.3, 0.03)
    return [(t + delay_s, "/tf", m.tf(t, (parent, "base_link", base(t)))) for t in times]


def camera(duration_s=2.0, frame="camera_optical", base=base_at):
    info = m.camera_info(EXACT_CAMERA.camera, frame)
    entries = [(0.0, f"/camera/{name}/camera_info", info) for name in ("depth", "color")]
    for t in np.arange(0.05, duration_s, 0.2):
        view = EXACT_CAMERA.look(SCENE, base(t) @ CAMERA_MOUNT, RNG)
        entries.append((t, "/camera/depth/image_raw", m.image(view.depth, "16UC1", frame, t)))
        entries.append(
            (t + 0.01, "/camera/color/image_raw", m.image(view.colour.rgb, "rgb8", frame, t))
        )
    return entries


def _sweeps(device, mount, duration_s, base):
    for t in np.arange(0.05, duration_s, 0.1):
        yield t, device.look(SCENE, base(t) @ mount, RNG, end=base(t + 0.1) @ mount).points


def laser(duration_s=2.0, base=base_at, late_s=0.0):
    return [
        (t + 0.1, "/scan", m.scan(np.linalg.norm(points, axis=1), "laser", t + late_s, 0.1))
        for t, points in _sweeps(Lidar(1, 360, noise_m=0.002), LASER_MOUNT, duration_s, base)
    ]


def lidar(duration_s=2.0, base=base_at):
    device = Lidar(16, 240, (-25, 15), noise_m=0.002)
    times = (np.arange(240).repeat(16) / 2400).astype("f4")
    return [
        (t + 0.1, "/points", m.cloud(m.records(points, time=times), "lidar", t))
        for t, points in _sweeps(device, LIDAR_MOUNT, duration_s, base)
    ]


def replayed(path, **settings):
    """The mapper, and the recording with its survey and tally."""
    settings = Settings(**settings)
    mapper = Mapper(settings)
    with open_recording(path, settings) as recording:
        for frame in recording.frames():
            mapper.add(frame)
    return mapper, recording


def error_m(mapper, true_from_map=None):
    """How far nearly all of the map's surface is from the true one."""
    points = mapper.volume.surfels().points_m
    points = points if true_from_map is None else poses.transform(true_from_map, points)
    assert len(points) > 200
    return np.quantile(SCENE.distance_m(points, 0.5), 0.98)


def seen_by(sensor, shape, time_s):
    """One entry, from a robot that stands at the origin."""
    if sensor == "camera":
        depth = EXACT_CAMERA.look(shape.scene(), CAMERA_MOUNT, RNG).depth
        return time_s, "/camera/depth/image_raw", m.image(depth, "16UC1", "camera_optical", time_s)
    points = Lidar(1, 720).look(shape.scene(), LASER_MOUNT, RNG).points
    return time_s, "/scan", m.scan(np.linalg.norm(points, axis=1), "laser", time_s)

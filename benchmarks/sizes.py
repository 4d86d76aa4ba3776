"""Each command and its Python call on a tiny input, a usual one, and one ten times larger."""

import shutil
import time
from pathlib import Path

import cv2
import numpy as np
from plyfile import PlyData, PlyElement

import building
from amodal_recon import api
from amodal_recon.export.nav2 import write_grids
from amodal_recon.export.ply import write_mesh
from amodal_recon.export.preview import write_preview
from amodal_recon.geometry import poses
from amodal_recon.recordings.tables import write_poses
from amodal_recon.sensors.calibration import write_calibration
from amodal_recon.simulation.devices import DepthCamera
from amodal_recon.simulation.films import Stage, camera_pose
from amodal_recon.simulation.rooms import make_flat
from amodal_recon.simulation.tours import tour
from filming import write_video
from processes import command

PEERS = (Path(__file__).with_name("peers.py"),)
REPEATED_S = 100  # a longer command is not run again as a call: they differ only by the start


def seconds(call, *arguments, **options) -> float:
    start_s = time.perf_counter()
    call(*arguments, **options)
    return time.perf_counter() - start_s


def both(name: str, source, output: Path, *options: object, **arguments) -> dict:
    """The command, and then its call in this process."""
    found = command(name, source, "-o", output, *options, runs=1)
    if found["s"] < REPEATED_S:
        again = output.with_name(f"again-{output.name}")
        found["call s"] = seconds(getattr(api, name), source, again, **arguments)
    return found


def _warmed(measure, sizes) -> dict:
    """The first size is run twice, so that kernels are compiled and loaded."""
    return {str(size): measure(size) for size in (sizes[0], *sizes)}


def _peer(*words: object) -> dict:
    return command(*words, "OUT", runs=1, program=PEERS)


def _replayed(folder: Path, sensor: str, peer: str, duration_s: float, is_packed=False) -> dict:
    bag = building.write_bag(folder / "bag", sensor, duration_s, is_packed)
    found = {
        "inspect": command("inspect", bag, runs=1) | {"call s": seconds(api.inspect, bag)},
        "replay": both("replay", bag, folder / "map"),
        "peer": _peer(peer, bag),
    }
    if sensor != "camera":
        found["replay, no fitting"] = command("replay", bag, "-o", "OUT", "--fit-budget", 0, runs=1)
    shutil.rmtree(bag)
    return found


def camera(folder: Path, _data: Path) -> dict:
    """By seconds of 640 x 480 RGB-D at 30 Hz."""
    packed = _warmed(lambda s: _replayed(folder, "camera", "tsdf", s, True), (1, 20, 200))
    return {"JPEG and PNG": packed, "raw": _replayed(folder, "camera", "tsdf", 20)}


def lidar(folder: Path, _data: Path) -> dict:
    """By seconds of 16 beams at 10 Hz."""
    return _warmed(lambda s: _replayed(folder, "16 beams", "octree", s), (0.3, 3, 30))


def view(folder: Path, _data: Path) -> dict:
    """By the image's width."""

    def measure(width: int) -> dict:
        device = DepthCamera(api.Camera.with_view(width, width * 3 // 4, 70))
        frame = next(tour(make_flat(81, ("lounge",)), device, 2, height_m=1.2, pitch=0.4, seed=1))
        cv2.imwrite(str(image := folder / "rgb.png"), frame.colour.rgb[..., ::-1])
        cv2.imwrite(str(depth := folder / "depth.png"), frame.depth)
        write_calibration(frame.camera, folder / "camera.yaml")
        return both("complete", image, folder / "view", "--depth", depth, depth=depth)

    return _warmed(measure, (160, 640, 2048))


def cloud(folder: Path, _data: Path) -> dict:
    """By square metres of hills, with 200 points to each."""

    def measure(area_m2: int) -> dict:
        rng, path = np.random.default_rng(1), folder / "cloud.ply"
        x, y = rng.uniform(0, np.sqrt(area_m2), (2, 200 * area_m2))
        z = np.sin(x / 3) * np.cos(y / 2) + rng.normal(0, 0.005, len(x))
        records = np.rec.fromarrays(np.float32([x, y, z]), names="x,y,z")
        PlyData([PlyElement.describe(records, "vertex")]).write(path)
        settings = api.FitSettings(cell_size=0.1)
        ours = both("fit", path, folder / "mesh.ply", "--cell-size", 0.1, settings=settings)
        return {"fit": ours, "peer": _peer("poisson", path)}

    return _warmed(measure, (10, 1000, 10_000))


def _served_s(folder: Path) -> float:
    start_s = time.perf_counter()
    viewer = api.view(folder, 18080)
    ready_s = time.perf_counter() - start_s
    viewer.stop()
    return ready_s


def _uses(scene: Path) -> dict:
    return {
        "render": both("render", scene, scene.with_name("frames")),
        "splats": both("splats", scene, scene.with_name("splats.ply")),
        "load_scene s": seconds(api.load_scene, scene),
        "view s": _served_s(scene),
    }


def photos(folder: Path, _data: Path) -> dict:
    """By their number and width."""

    def measure(size: tuple[int, int]) -> dict:
        (count, width), stage = size, Stage(21, walkers=0)
        lens, images = api.Camera.with_view(width, width * 3 // 4, 60), folder / str(size)
        images.mkdir(exist_ok=True)
        for i, share in enumerate(np.linspace(-1, 1, count) * (0.5 if count == 3 else 1)):
            shot = stage.shoot(lens, camera_pose(share, -share / 5, z_m=1.3 - 0.1 * (i % 2)))[0]
            cv2.imwrite(str(images / f"{i}.png"), shot.colour.rgb[..., ::-1])
        return {"scene": both("scene", images, folder / "scene"), **_uses(folder / "scene")}

    return _warmed(measure, ((3, 240), (3, 640), (30, 640)))


def video(folder: Path, _data: Path) -> dict:
    """By frames of 208 x 156, from a camera that sways before the stage."""
    stage, lens = Stage(14), api.Camera.with_view(208, 156, 60)
    rgbs = [
        stage.shoot(lens, camera_pose(0.6 * np.sin(t / 2), 0.1 * np.sin(t)), 1.5 - 1.5 * np.cos(t))
        for t in np.arange(250) / 10
    ]

    def measure(count: int) -> dict:
        path = write_video(folder / "video.avi", [shot.colour.rgb for shot, _ in rgbs[:count]])
        return {"scene4d": both("scene4d", path, folder / "scene"), **_uses(folder / "scene")}

    return _warmed(measure, (5, 25, 250))


def training(folder: Path, _data: Path) -> dict:
    """By steps of compact."""

    def measure(steps: int) -> dict:
        found = both("train", "compact", folder / "all/run", "--steps", steps, steps=steps)
        shutil.rmtree(folder / "all")
        return found

    return _warmed(measure, (1, 10, 100))


def map(folder: Path, _data: Path) -> dict:
    """Seconds of each Python call, by rooms of 9.6 m along each side of a building."""

    def measure(rooms: tuple[int, int]) -> dict:
        path, made = building.write_map(folder / "volume", *rooms), {}
        found = {"load_volume": seconds(lambda: made.update(volume=api.load_volume(path)))}
        mapper, volume = api.Mapper(volume=made["volume"]), made["volume"]
        size_m = building.ROOM_M * rooms[1], building.ROOM_M * rooms[0], 2
        points_m = np.random.default_rng(0).random((10_000, 3)) * size_m
        write_poses(np.c_[0, poses.to_rows(np.eye(4)[None])], folder / "trajectory.txt")
        completer = api.load_completer(mapper.settings)
        for name, call in {
            "save_volume": lambda: api.save_volume(volume, path),
            "distances": lambda: api.distances(volume, points_m),
            "complete": lambda: mapper.complete(completer),
            "grids": lambda: made.update(grids=mapper.grids()),
            "mesh": lambda: made.update(mesh=mapper.mesh()),
            "writing them": lambda: (
                write_mesh(made["mesh"], folder / "mesh.ply"),
                write_grids(made["grids"], folder),
            ),
            "preview": lambda: write_preview(volume, made["mesh"], made["grids"], folder / "p.png"),
        }.items():
            found[name] = seconds(call)
        return found | {"view": _served_s(folder), "triangles": len(made["mesh"].faces)}

    return _warmed(measure, ((1, 1), (4, 3), (11, 11)))

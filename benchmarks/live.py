"""The nodes as processes, fed over DDS from this process, on the same cores."""

import contextlib
import copy
import gc
import io
import itertools
import json
import re
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

import building
import feeds
import messages as m
import robots
from amodal_recon.api import Mapper, Settings, State, open_recording
from amodal_recon.geometry import poses
from amodal_recon.live.live_map import LiveMap
from amodal_recon.live.settings import MapperSettings
from amodal_recon.live.warming import warm_mapper
from amodal_recon.mapping.grids import NAMES
from amodal_recon.mapping.meshing import Mesher
from amodal_recon.nodes import voxels
from amodal_recon.sensors.frames import Jump
from messages import serialised
from rig import Rig
from scenarios import person
from waiting import until
from worlds import patch, room

SENSORS = {"camera": (30, "/camera/depth/image_raw"), "lidar": (10, "/points")}
NODES = ("mapper", "completer", "surface_fitter")


@contextmanager
def _suite(**parameters):
    warm_mapper()
    gc.freeze()  # a full collection here would pause the robot
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stderr(io.StringIO()),
        Rig(Path(folder)) as rig,
    ):
        rig.start("completer"), rig.start("surface_fitter")
        rig.start("mapper", **parameters)
        yield rig


def _usage(rig, samples):
    samples.append([rig.value(key, node) for node in NODES for key in ("CPU %", "memory MB")])


def _summary(rig, samples, topic, sent):
    time.sleep(2.5)
    cpu, memory = np.mean(samples, axis=0)[::2], np.max(samples, axis=0)[1::2]
    return {
        "fused share": rig.value(f"{topic} fused") / sent,
        "arrived share": rig.value(f"{topic} received") / sent,
        "ms from arrival, 95% of the last 300 frames": rig.value("latency ms, 95%"),
        "completions": rig.value("completions"),
        **{node: {"CPU %": cpu[i], "MB": memory[i]} for i, node in enumerate(NODES)},
    }


def drive(sensor, rooms=4, during=lambda rig, time_s: None, reliable=True, **parameters):
    """Through the building, with a post that appears each second. All three grids are followed."""
    hz, topic = SENSORS.get(sensor, SENSORS["lidar"])
    waiting, latencies_s, samples, sent = {}, [], [], 0
    first = list(building.drive(sensor, hz, 0, 0))

    def post_is_in(view, second):
        x, y = building.post_at(second)
        return np.any(
            view.at([(x + 0.005, y + 0.05), (x + 0.005, y + 0.1), (x + 0.005, y + 0.15)]) == 100
        )

    def on_change(view):
        for second in [second for second in list(waiting) if post_is_in(view, second)]:
            latencies_s.append(time.monotonic() - waiting.pop(second))

    with _suite(**parameters) as rig:
        view = rig.watch("map", on_change=on_change)
        rig.watch("completed_map"), rig.watch("risk")
        rig.advertise(first, reliable)
        start_s, epoch_s = time.monotonic(), round(time.time())
        for number in range(rooms):
            for time_s, name, _, data in building.drive(sensor, hz, number, epoch_s):
                time.sleep(max(start_s + time_s - time.monotonic(), 0))
                if name == topic and sent % hz == 0 and sent > hz:
                    if not post_is_in(view, sent // hz):
                        waiting[sent // hz] = time.monotonic()
                    _usage(rig, samples)
                    during(rig, time_s)
                rig.publish(name, data)
                sent += name == topic
        found = _summary(rig, samples, topic, sent)
    latencies_ms = 1000 * np.array(latencies_s + [99.0] * len(waiting))  # a post never shown
    median, high, worst = np.quantile(latencies_ms, (0.5, 0.95, 1))
    return {
        **found,
        "latency ms": {"posts": len(latencies_ms), "median": median, "95%": high, "worst": worst},
    }


def _real_load(folder, hz, topic):
    messages, samples = feeds.from_folder(folder, hz, seconds=20), []
    with _suite() as rig:
        rig.watch("map"), rig.watch("completed_map"), rig.watch("risk")
        rig.node.create_timer(1.0, lambda: rig.value(f"{topic} fused") and _usage(rig, samples))
        rig.play(messages)
        return _summary(rig, list(samples), topic, sum(each[1] == topic for each in messages))


def load(data):
    return {
        "rgbd_redkitchen, 30 Hz": _real_load(
            data / "rgbd_redkitchen", 30, "/camera/depth/image_raw"
        ),
        "lidar_kitti00, 10 Hz": _real_load(data / "lidar_kitti00", 10, "/points"),
        **{f"building, {sensor}": drive(sensor, 6) for sensor in SENSORS},
    }


def sizes():
    return {name: drive(name, 2) for name in ("small lidar", "16 beams", "large lidar")}


def scenes():
    """Seconds from `build_scene` to its end, by keyframes of the simulated robot."""
    from std_msgs.msg import String

    found = {}
    for count in (3, 12, 40):
        with _suite() as rig:
            rig.start("scene_builder", scene_path=str(rig.folder / "scene"), keyframes=count)
            robot = rig.start("simulated_robot", speed=0.7)
            heard = rig.listen(String, "/amodal/scene_progress")
            until(lambda rig=rig, n=count: rig.value("keyframes", "scene_builder") == n, 120)
            robot.stop()
            start_s = time.monotonic()
            assert rig.call("build_scene").success
            until(lambda heard=heard: re.search('"(done|failed)",', heard[-1].data), 900)
            assert json.loads(heard[-1].data)["state"] == "done"
            found[count] = time.monotonic() - start_s
    return found


def tiles(sensor, rooms=6):
    """At 1 m/s. Ten times a second, each tile within 5 m of the robot is noted, and then waits for
    the answer to a request made after that. One that is never sent again has no gaps or changes."""
    from sensor_msgs.msg import PointCloud2

    speed, samples, answers, sent = building.ROOM_S / building.ROOM_M, [], {}, 0
    first = list(building.drive(sensor, 10, 0, 0))

    def heard(cloud):
        if (guess := voxels.to_answer(cloud).guess).source == State.FITTED:
            asked_s = cloud.header.stamp.sec + 1e-9 * cloud.header.stamp.nanosec
            answers.setdefault(guess.region_m.tobytes(), []).append((asked_s, time.time()))

    with _suite() as rig:
        rig.watch("map"), rig.watch("completed_map"), rig.watch("risk")
        rig.node.create_subscription(PointCloud2, "/amodal/guesses", heard, 100)
        rig.advertise(first)
        start_s = time.time()
        for number in range(rooms):
            for time_s, name, _, data in building.drive(sensor, 10, number, round(start_s)):
                time.sleep(max(start_s + time_s / speed - time.time(), 0))
                rig.publish(name, data)
                sent += name == "/points"
                if name == "/points" and sent > 20:
                    _usage(rig, samples)
        found = _summary(rig, samples, "/points", sent)
    waits_s, firsts_s = [], []
    times_s = np.arange(0, rooms * building.ROOM_S, 0.1)
    robot_m = np.array([building.base_at(time_s)[:3, 3] for time_s in times_s])
    for region, times in answers.items():
        away_m = np.clip(robot_m, *np.frombuffer(region).reshape(2, 3)) - robot_m
        near_s = start_s + times_s[np.linalg.norm(away_m, axis=1) < 5] / speed
        asked_s, answered_s = np.array(times).T
        later = np.searchsorted(asked_s, near_s)
        waits_s += list(answered_s[later[later < len(times)]] - near_s[later < len(times)])
        firsts_s += list(answered_s[0] - near_s[:1])
    return {
        **found,
        "fits": sum(map(len, answers.values())),
        "s from coming within 5 m to the first fit, worst": max(firsts_s),
        "s to the next fit": {"median": np.median(waits_s), "worst": max(waits_s)},
    }


def large():
    """On a loaded map of 106 x 106 m, and with each service called on the way."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {"load_path": str(building.write_map(Path(folder) / "large", 11, 11))}
        found = {sensor: drive(sensor, 6, **paths) for sensor in SENSORS}
        calls = {5: "save_map", 30: "load_map"}

        def call(rig, time_s):
            if name := calls.pop(round(time_s), None):
                threading.Thread(target=rig.call, args=(name,)).start()

        found["camera, saving and loading"] = drive(
            "camera", 6, call, save_path=f"{folder}/saved", **paths
        )
    return found


def start():
    """Seconds from starting the nodes to the first map, with the robot already running."""
    warm_mapper()
    times_s = []
    for _ in range(5):
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.redirect_stderr(io.StringIO()),
            Rig(Path(folder)) as rig,
        ):
            rig.start("simulated_robot")
            view, start_s = rig.watch("map"), time.monotonic()
            for node in NODES:
                rig.start(node, wait=False)
            times_s.append(until(lambda view=view: view.wholes)[0][0] - start_s)
    return {"median s": np.median(times_s), "worst s": max(times_s)}


def equality(data):
    found = {}
    for name in ("rgbd_redkitchen", "bags/turtlebot4_corridor"):
        mapper = Mapper()
        with open_recording(data / name, Settings()) as recording:
            for frame in recording.frames():
                mapper.add(frame)
        messages = (
            feeds.from_bag(data / name) if "bags" in name else feeds.from_folder(data / name, 30)
        )
        with _suite() as rig:
            view = rig.watch("map")
            rig.play(messages)
            time.sleep(2)
            found[name] = view.agreement(mapper.grids())
    return found


def growth():
    """Milliseconds in this process, for the same drive on maps of 1, 10 and 100 rooms in turn."""
    settings, maps, times_s = MapperSettings(), {}, {}
    with tempfile.TemporaryDirectory() as folder:
        for size in ((1, 1), (5, 2), (10, 10)):
            live, mesher = (
                LiveMap(settings, building.mapped(Path(folder) / "map", *size)),
                Mesher(1),
            )
            live.refresh()
            mesher.update(live.epoch.volume)
            maps[np.prod(size)] = live, mesher
    seen = building.frames("camera", 30)[:120]  # while the view stays within the first room
    for frame in seen * 3:
        frame = copy.copy(frame)
        frame.colour, frame.base = None, building.base_at(frame.stamp_s)
        for rooms, (live, mesher) in maps.items():
            terrain, marks_s = live.epoch.keeper.terrain, [time.perf_counter()]
            for stage in (
                lambda: live.add(frame, "map"),  # noqa: B023
                live.refresh,
                lambda: terrain.accept(terrain.start_survey().run()),  # noqa: B023
                lambda: mesher.update(live.epoch.volume),  # noqa: B023
            ):
                stage()
                marks_s.append(time.perf_counter())
            times_s.setdefault(rooms, []).append(np.diff(marks_s))
    names = "frame", "grids", "ground", "mesh"
    return {
        f"{rooms * building.ROOM_M**2:.0f} m2": dict(
            zip(names, 1000 * np.median(each, axis=0), strict=True)
        )
        for rooms, each in times_s.items()
    }


def jumps():
    """Seconds for which mapping pauses when localisation jumps by 1 m and 20 degrees."""
    warm_mapper()
    jump, found = Jump(0, poses.from_angles((1, 0, 0), np.radians(20)), np.zeros(3), False), {}
    for size, is_loaded in (((1, 1), False), ((5, 2), False), ((11, 11), False), ((11, 11), True)):
        with tempfile.TemporaryDirectory() as folder:
            live = LiveMap(MapperSettings(), building.mapped(Path(folder) / "map", *size))
        for frame in building.frames("camera", 2):
            live.add(frame, "map")
        live.refresh()
        start_s = time.perf_counter()
        live.add(replace(jump, new_frame=not is_loaded), "map")  # a new frame moves all of it
        live.refresh()
        name = f"{np.prod(size) * building.ROOM_M**2:.0f} m2{', loaded' * is_loaded}"
        found[name] = time.perf_counter() - start_s
    return found


def passer_by():
    """Seconds until each grid has no sign of someone who stood before the camera, and left."""
    times_s, path = {name: [] for name in NAMES}, patch((1.7, 2.3), (-0.25, 0.25))
    scenes = [room().scene(), room().add(person(2, 0).triangles).scene()]
    rng, camera = np.random.default_rng(0), building.CAMERA
    depths = [
        [camera.look(scene, robots.CAMERA_MOUNT, rng).depth for _ in range(10)] for scene in scenes
    ]
    entries = [
        *robots.mounts(),
        (0, "/camera/depth/camera_info", m.camera_info(camera.camera, "camera_optical")),
    ]
    entries += robots.motion(50, base=lambda _: np.eye(4))
    for i in range(1500):  # five times: absent for 5 s, there for 2.5 s, absent for 2.5 s
        depth = depths[150 <= i % 300 < 225][i % 10]
        entries.append(
            (i / 30, SENSORS["camera"][1], m.image(depth, "16UC1", "camera_optical", i / 30))
        )
    with _suite() as rig:
        shown = {name: [] for name in NAMES}
        for name in NAMES:
            least = 60 if name == "risk" else 100
            rig.watch(
                name,
                on_change=lambda view, name=name, least=least: shown[name].append(
                    (time.monotonic(), np.any(view.at(path) >= least))
                ),
            )
        messages = serialised(entries)
        rig.advertise(messages)
        start_s = time.monotonic()
        rig.play(messages)
    for name, left_s in itertools.product(NAMES, start_s + 7.5 + 10 * np.arange(4)):
        seen = [row for row in shown[name] if row[0] < left_s + 7]
        last = max((i for i, row in enumerate(seen) if row[1]), default=-1)
        times_s[name].append(max(seen[last + 1][0] - left_s, 0) if last + 1 < len(seen) else 99)
    return {name: max(each) for name, each in times_s.items()}


def soak(minutes=30):
    """The camera through ever new rooms, with a window of 20 m and a viewer of the mesh."""
    from visualization_msgs.msg import MarkerArray

    memory = []

    def note(rig, time_s):
        if not memory:
            rig.node.create_subscription(MarkerArray, "/amodal/mesh", lambda _: None, 10, raw=True)
        memory.append((time_s // 300, rig.value("memory MB"), rig.value("memory MB", "completer")))

    found, rows = drive("camera", 6 * minutes, note, window=20), np.array(memory)
    for part in np.unique(rows[:, 0]):
        mapper, completer = rows[rows[:, 0] == part, 1:].T
        found[f"MB, minutes {5 * part:.0f} to {5 * part + 5:.0f}"] = {
            "mapper, median": np.median(mapper),
            "mapper, most": mapper.max(),
            "completer, most": completer.max(),
        }
    return found

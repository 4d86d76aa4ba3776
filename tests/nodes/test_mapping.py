"""The nodes at work, as processes."""

import threading
import time

import cv2
import numpy as np
import pytest

import messages as m
import robots
from amodal_recon.api import Mapper, Settings, State, load_volume, open_recording, save_volume
from amodal_recon.geometry import poses
from scenarios import person
from waiting import until
from worlds import CAMERA, EXACT_CAMERA, LASER, look, mapped, patch, room, sheet, turn_around

pytestmark = pytest.mark.usefixtures("ros")
DEPTH = "/camera/depth/image_raw"


def compressed(entry):
    time_s, topic, image = entry
    packed = (
        bytes(12)
        + cv2.imencode(".png", image.data.view("u2").reshape(image.height, -1))[1].tobytes()
    )
    message = m.compressed(packed, "16UC1; compressedDepth png", "camera_optical", time_s)
    return time_s, f"{topic}/compressedDepth", message


@pytest.mark.parametrize("name", ["rgbd_redkitchen", "bags/turtlebot4_corridor"])
def test_live_equals_replay(rig, data, name):
    import feeds

    mapper, is_bag = Mapper(), name.startswith("bags")
    with open_recording(data / name, Settings()) as recording:
        for frame in recording.frames():
            mapper.add(frame)
    messages = feeds.from_bag(data / name) if is_bag else feeds.from_folder(data / name, 30)
    for slower in (1, 2, 3):  # on a busy computer it drops frames, and then the maps do differ
        node, view = rig.start("mapper"), rig.watch("map")
        rig.play(messages, speed=(4 if is_bag else 0.7) / slower)
        time.sleep(1.2)
        if "messages are dropped" not in node.log:
            break
        node.stop()
    until(lambda: view.agreement(mapper.grids()) >= 0.99, 10)


def test_volfill_small_completes_the_views_that_the_mapper_sends(rig):
    rig.start("completer", completer="volfill-small", samples=2, wait=False)
    rig.start("mapper")
    rig.start("simulated_robot", wait=False)
    risk = rig.watch("risk")
    until(lambda: rig.value("completions", "completer") > 1 and np.any(risk.values > 50), 120)
    assert "volfill-small" in rig.said("completer")


def test_the_whole_suite_on_the_simulated_robot(rig):
    from visualization_msgs.msg import Marker, MarkerArray

    for node in ("simulated_robot", "completer"):
        rig.start(node, wait=False)
    mapper = rig.start("mapper")
    seen, completed, risk = map(rig.watch, ("map", "completed_map", "risk"))
    until(lambda: len(completed.cells_m(100)) > len(seen.cells_m(100)) + 100 > 400, 180)
    until(lambda: len(risk.wholes) > 4 and np.any(risk.values > 60))
    assert seen.frame == "map" and seen.patches > len(seen.wholes) and risk.values.max() < 100
    assert np.mean(np.diff([whole[0] for whole in risk.wholes[1:]])) > 0.95
    assert f"Fusing {DEPTH}" in mapper.log and "Fusing /scan" in mapper.log
    until(lambda: rig.value(f"{DEPTH} fused") > 10 and rig.value("completions", "completer") > 3)

    rig.processes[0].stop()
    for _ in range(2):  # each late subscriber gets the whole mesh
        arrays = rig.listen(MarkerArray, "/amodal/mesh")

        def triangles(source, arrays=arrays):
            latest = {
                one.id: one for each in list(arrays) for one in each.markers if one.ns == source
            }
            return sum(len(one.points) // 3 for one in latest.values())

        until(lambda: triangles("observed") > 10_000 and triangles("predicted") > 1000, 60)
    marker = next(one for each in arrays for one in each.markers if one.points)
    assert marker.type == Marker.TRIANGLE_LIST and marker.header.frame_id == "map"


def test_it_matches_best_effort_sensors_and_follows_simulated_time(rig):
    rig.start("mapper", use_sim_time=True)
    until(lambda: "nothing has come on /clock" in rig.said())
    view, stamps = rig.watch("map"), [m.header("", t).stamp for t in np.arange(0, 2.3, 0.05)]
    clock = [(i / 20, "/clock", m.make("rosgraph_msgs/Clock", at)) for i, at in enumerate(stamps)]
    rig.play(clock + robots.mounts() + robots.motion() + robots.laser(), reliable=False)
    until(lambda: rig.value("/scan fused") >= 15 and len(view.cells_m(100)) > 250)
    assert "clock" not in rig.said() and 0 <= view.stamp.sec - m.EPOCH_S <= 2


def test_a_camera_that_sends_only_compressed_depth(rig):
    entries = robots.mounts() + robots.motion()
    entries += [compressed(entry) if entry[1] == DEPTH else entry for entry in robots.camera()]
    rig.start("mapper")
    view = rig.watch("map")
    rig.play(entries)
    replayed, _ = robots.replayed(m.write_bag(rig.folder / "bag", entries))
    until(lambda: view.agreement(replayed.grids()) > 0.99, 10)


def test_one_camera_on_three_topics_is_fused_once_and_no_guess_comes_back(rig, tmp_path):
    from amodal_recon.mapping.guesses import Answer
    from amodal_recon.nodes import voxels

    entries = robots.mounts() + robots.motion(3) + robots.camera(3)
    for t, _, image in [entry for entry in entries if entry[1] == DEPTH]:
        depth = image.data.view("u2").reshape(image.height, -1)
        points = EXACT_CAMERA.camera.rays() * depth[..., None]
        cloud = m.cloud(m.records(points.reshape(-1, 3) / 1000), "camera_optical", t)
        guess = m.cloud(m.records(sheet(3.6).points_m), "odom", t)
        entries.append(compressed((t, DEPTH, image)))
        entries += [(t, "/camera/depth/points", cloud), (t, "/amodal/predicted", guess)]
        old = voxels.from_answer(Answer("an earlier run", sheet(3.6)))
        fields = [
            m.make("sensor_msgs/PointField", f.name, f.offset, f.datatype, 1) for f in old.fields
        ]
        rest = False, old.point_step, old.row_step, np.array(old.data), True
        own = m.make(
            "sensor_msgs/PointCloud2", m.header(old.header.frame_id, t), 1, old.width, fields, *rest
        )
        entries += [(t, "/amodal/guesses", own), (t, "/renamed", own)]
    mapper = rig.start("mapper", save_path=str(tmp_path / "saved"))
    rig.play(
        entries,
        wait={topic for _, topic, _ in entries} - {"/amodal/predicted", f"{DEPTH}/compressedDepth"},
    )
    until(lambda: rig.value(f"{DEPTH} fused") == 15)
    assert mapper.log.count("Fusing") == 1 and mapper.log.count(f"the same sensor as {DEPTH}") == 1
    assert rig.listeners("/camera/depth/points") == rig.listeners("/renamed") == 0
    assert mapper.stop() == 0
    surfels = load_volume(tmp_path / "saved").surfels()
    assert np.all(surfels.sources == State.OBSERVED) and surfels.points_m[:, 0].max() < 3.2
    assert np.mean(surfels.colours[:, 3] > 0) > 0.5


@pytest.mark.parametrize("starts_late", [False, True])
def test_walls_do_not_double_when_localisation_jumps(rig, starts_late):
    """Two rooms with a doorway between them; from 10 s on, `map` is a metre and 20 degrees off."""
    scene = (
        room().box((1, 1.1), (-2.52, -0.5), (0, 2.5)).box((1, 1.1), (0.5, 2.52), (0, 2.5)).scene()
    )
    jump, entries = poses.from_angles((0.8, 0.6, 0), np.radians(20)), robots.mounts()

    def base(t):
        return poses.from_angles((-1.5 + 0.1 * t, 0, 0), 0.3 * t)

    for t in np.arange(0, 12, 0.1):
        points = look(
            LASER, scene, (base(t) @ robots.LASER_MOUNT)[:3, 3], 0.3 * t + np.pi / 2
        ).points
        entries.append((t, "/scan", m.scan(np.linalg.norm(points, axis=1), "laser", t)))
        if t >= 10 or not starts_late:
            entries.append(
                (t - 0.01, "/tf", m.tf(t, ("map", "odom", jump if t >= 10 else np.eye(4))))
            )
    rig.start("mapper")
    view = rig.watch("map")
    rig.play(entries + robots.motion(12, base=base), speed=3)
    until(lambda: rig.value("/scan fused") >= 119)
    walls = view.cells_m(100)
    walls = poses.transform(poses.invert(jump), np.c_[walls, np.full(len(walls), 0.22)])
    assert view.frame == "map" and len(walls) > 300 and scene.distance_m(walls, 0.2).max() < 0.1
    assert np.all(view.at(poses.transform(jump, patch((0.6, 1.5), (-0.35, 0.4)))) == 0)


@pytest.mark.parametrize("sensor", ["camera", "laser"])
def test_a_person_who_walks_through_is_gone_within_a_second_of_frames(rig, sensor):
    entries = robots.mounts() + robots.motion(5, base=lambda _: np.eye(4))
    entries += robots.camera(0)
    for t in np.arange(0, 5, 0.1):
        y = np.interp(t, (1, 2, 3, 4), (-0.9, 0, 0, 0.9))
        shape = room().add(person(1.95, y).triangles) if 1 <= t < 4 else room()
        entries.append(robots.seen_by(sensor, shape, t))
    rig.start("mapper")
    views, path = [rig.watch("map"), rig.watch("completed_map")], patch((1.7, 2.2), (-1.1, 1.1))
    rig.play([entry for entry in entries if entry[0] < 2.95])
    until(lambda: all(np.any(view.at(path) == 100) for view in views))
    rig.play([entry for entry in entries if entry[0] >= 2.95])
    until(lambda: not any(np.any(view.at(path) == 100) for view in views), 5)


def test_save_reset_and_load_while_mapping_goes_on(rig, tmp_path):
    from rcl_interfaces.srv import SetParameters
    from rclpy.parameter import Parameter

    def set_to(**values):
        given = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        return rig.call("mapper/set_parameters", SetParameters, parameters=given).results

    mapper, view, folder = rig.start("mapper"), rig.watch("map"), str(tmp_path / "saved")
    assert "Set the path first" in rig.call("save_map").message
    assert all(result.successful for result in set_to(save_path=folder, load_path=folder))
    assert not set_to(voxel_size=0.1)[0].successful
    assert "empty" in rig.call("save_map").message and not rig.call("load_map").success

    entries = robots.mounts() + robots.motion(4) + robots.laser(4)
    rig.advertise(entries)
    (robot := threading.Thread(target=rig.play, args=(entries,))).start()
    until(lambda: len(view.cells_m(100)) > 250)
    assert rig.call("save_map").success
    robot.join()
    until(lambda: rig.value("/scan fused") == 40)
    assert {"map.yaml", "risk.pgm", "mesh.ply"} < {
        file.name for file in (tmp_path / "saved").iterdir()
    }

    assert rig.call("reset").success
    until(lambda: np.all(view.values == -1))
    assert rig.call("load_map").success
    saved = Mapper(volume=load_volume(folder)).grids()
    until(lambda: view.agreement(saved) == 1)

    mapper.stop()
    rig.start(
        "mapper", load_path=folder, save_path=folder
    )  # with no sensor, it still serves the map
    late = rig.watch("map")
    until(lambda: late.agreement(saved) == 1)
    before = (tmp_path / "saved/volume.safetensors").read_bytes()
    assert rig.call("save_map").success and rig.call("save_map").success
    assert (tmp_path / "saved/volume-previous.safetensors").read_bytes() == before


def test_wrong_first_poses_do_not_spoil_a_loaded_map(rig, tmp_path):
    volume = mapped(turn_around(room(), device=CAMERA)).volume
    save_volume(volume, tmp_path / "room")
    entries = robots.mounts() + robots.motion(4, base=lambda _: np.eye(4)) + robots.camera(0)
    for t in np.arange(0, 4, 0.1):
        guess = poses.from_angles((1.5, 0, 0), 0.4) if t < 2 else np.eye(4)
        entries += [
            (t - 0.01, "/tf", m.tf(t, ("map", "odom", guess))),
            robots.seen_by("camera", room(), t),
        ]
    rig.start("mapper", load_path=str(tmp_path / "room"))
    view = rig.watch("map")
    rig.play(entries)
    until(lambda: view.agreement(Mapper(volume=volume).grids()) > 0.99, 10)


def test_in_a_namespace_it_maps_only_its_own_robot(rig):
    own = [
        (t, f"/left{topic}", x)
        for t, topic, x in robots.mounts() + robots.motion() + robots.laser()
    ]
    other = [(t, f"/right{topic}", x) for t, topic, x in robots.lidar()]
    mapper = rig.start("mapper", "-r", "__ns:=/left/amodal")
    rig.play(own + other, wait={topic for _, topic, _ in own})
    until(lambda: rig.value("/left/scan fused") == 20)
    assert "/right" not in mapper.log


def test_a_late_subscriber_gets_a_current_grid_that_covers_the_existing_map(rig):
    from nav_msgs.msg import OccupancyGrid

    from rig import qos

    grid = OccupancyGrid(data=[0] * 800)
    grid.header.frame_id, grid.info.resolution, grid.info.width, grid.info.height = (
        "odom",
        1.0,
        40,
        20,
    )
    rig.node.create_publisher(OccupancyGrid, "/map", qos(1, latched=True)).publish(grid)
    rig.start("mapper", whole_period=1000)
    entries = robots.mounts() + robots.motion(3) + robots.camera(3)
    rig.play(entries)
    time.sleep(4)  # until the patches have stopped
    view, risk = rig.watch("map"), rig.watch("risk")
    replayed, _ = robots.replayed(m.write_bag(rig.folder / "bag", entries))
    until(lambda: view.agreement(replayed.grids()) > 0.99, 10)
    until(lambda: risk.at([(39.5, 19.5), (39.5, -1)]).tolist() == [-1, 30])

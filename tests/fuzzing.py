"""Damages sound input at random, then reads and uses it, under caps on memory and time.

python fuzzing.py ROUNDS SEED [KIND ...] prints how many inputs of each kind were used, and fails
on anything but an InputError.
"""

import copy
import json
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import torch
from plyfile import PlyData, PlyElement
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

import messages as m
from amodal_recon import api
from amodal_recon.export.ply import read_mesh
from amodal_recon.mapping.guesses import write_guess
from amodal_recon.recordings.point_files import read_points
from amodal_recon.sensors.assembly import scan_frame
from amodal_recon.sensors.clouds import decode_cloud, decode_scan
from amodal_recon.sensors.images import as_depth, decode_colour, decode_depth
from filming import walk, write_folder
from worlds import EXACT_CAMERA, look, mapped, room, sheet

MORE_BYTES, EACH_S = 3 << 30, 20  # of the processor, which a busy machine does not stretch
WHOLE = 0, 1, -1, 3, 255, 8192, 65535, 2**31 - 1, 2**32 - 1
NUMBERS = *WHOLE, 1e-30, 1e8, -1e8, 1e30, np.nan, np.inf
ODD = *NUMBERS, None, "", "x", [], {}, [1], 10**30


def any_of(rng, options):
    return options[rng.integers(len(options))]


def damaged_bytes(rng, data):
    data, way = bytearray(data), rng.integers(5)
    at = int(rng.integers(min(len(data), any_of(rng, (40, 400, len(data))))))
    numbers = list(re.finditer(rb"\d+", data[:2000]))
    if way == 0:
        return bytes(data[:at])
    if way == 1 and numbers:
        data[slice(*any_of(rng, numbers).span())] = str(any_of(rng, NUMBERS)).encode()
    elif way == 2:
        del data[at : at + rng.integers(1, 20)]
    else:
        data[at : at + 4] = any_of(rng, (rng.bytes(4), b"\xff" * 4, bytes(4), b"\x7f\xff\xff\x7f"))
    return bytes(data)


def damaged_array(rng, array):
    array, way = np.array(array), rng.integers(8)
    if way < 3 or not array.size:
        return any_of(rng, (array[:0], array[1:], array.ravel(), array.astype("f8"), array[None]))
    places = rng.integers(array.size, size=any_of(rng, (1, 1, 20)))
    array.flat[places] = np.array(float(any_of(rng, NUMBERS))).astype(array.dtype)
    return array


def damaged_message(rng, message):
    message = copy.deepcopy(message)
    for _ in range(rng.integers(1, 3)):
        part = any_of(rng, [message, message, *getattr(message, "fields", ())])
        name = any_of(rng, [n for n in vars(part) if n not in ("header", "fields", "__msgtype__")])
        if isinstance(value := getattr(part, name), str):
            value = any_of(rng, ("", "x", "t", "rgb", "32FC1", "nv12", "32FC1; compressedDepth"))
        elif isinstance(value, float):
            value = float(any_of(rng, NUMBERS))
        elif isinstance(value, int):
            value = any_of(rng, (value + 1, 2 * value, value // 2, *WHOLE)) % 2**32
        elif len(value):
            data = damaged_bytes(rng, value.tobytes())
            value = np.frombuffer(data, value.dtype, len(data) // value.itemsize)
        setattr(part, name, value)
    return message


def damage_file(rng, path):
    if path.suffix != ".safetensors" or rng.random() < 0.2:
        path.write_bytes(damaged_bytes(rng, path.read_bytes()))
        return
    arrays = {name: array.copy() for name, array in load_file(path).items()}
    with safe_open(path, "numpy") as file:
        facts = json.loads(file.metadata()["amodal_recon"])
    if rng.random() < 0.2:
        facts[any_of(rng, list(facts))] = any_of(rng, ODD)
    else:
        name = any_of(rng, sorted(arrays))
        arrays[name] = damaged_array(rng, arrays[name]).copy()
    save_file(arrays, path, {"amodal_recon": json.dumps(facts)})


def on_files(paths, use):
    def attempt(rng):
        path = any_of(rng, paths)
        sound = path.read_bytes()
        try:
            damage_file(rng, path)
            use(path)
        finally:
            path.unlink()
            path.write_bytes(sound)

    return attempt


def clouds(_folder):
    points = np.random.default_rng(0).uniform(-3, 3, (48, 3))
    more = {"time": np.linspace(0, 0.1, 48, dtype="f4"), "rgb": np.ones(48, "u4")}
    sound = m.cloud(m.records(points, **more), height=4), m.scan(points[:, 0] + 4, sweep_s=0.1)

    def attempt(rng):
        message = damaged_message(rng, any_of(rng, sound))
        cloud = decode_scan(message, True) if hasattr(message, "ranges") else decode_cloud(message)
        mapped([scan_frame(cloud, 0, lambda at: np.tile(np.eye(4), (len(at), 1, 1)), "lidar")])

    return attempt


def images(_folder):
    depth = np.random.default_rng(0).integers(0, 3000, (12, 16)).astype("u2")
    rgb, header = np.dstack([depth] * 3).astype("u1"), np.float32([0, 100, -10]).tobytes()
    sound = (
        (decode_depth, m.image(depth, "16UC1", padding=2)),
        (decode_depth, m.compressed(header + m.png(depth), "32FC1; compressedDepth png")),
        (decode_depth, m.compressed(header + m.rvl(depth), "16UC1; compressedDepth rvl")),
        (decode_colour, m.image(rgb, "bgr8")),
        (decode_colour, m.compressed(cv2.imencode(".jpg", rgb)[1], "jpeg")),
    )

    def attempt(rng):
        decode, message = any_of(rng, sound)
        pixels = decode(damaged_message(rng, message))
        if decode is decode_depth:
            assert as_depth(pixels, None, True)[0].dtype == np.uint16
        else:
            assert pixels.shape[2:] == (3,) and pixels.dtype == np.uint8

    return attempt


def cloud_files(folder):
    rows = m.records(np.random.default_rng(0).uniform(-3, 3, (20, 3)))
    text = "".join(f"{x} {y} {z}\n" for x, y, z in rows).encode()
    head = b"FIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\nWIDTH 20\nHEIGHT 1\nDATA "
    packed = np.uint32([11, 240]).tobytes() + bytes.fromhex("030000803f e06f03 e06b03")  # all 1.0
    for name, data in {
        "a.pcd": head + b"ascii\n" + text,
        "b.pcd": head + b"binary\n" + rows.tobytes(),
        "c.pcd": head + b"binary_compressed\n" + packed,
        "d.xyz": b"x y z\n" + text,
    }.items():
        (folder / name).write_bytes(data)
    for is_text in (False, True):
        PlyData([PlyElement.describe(rows, "vertex")], is_text).write(folder / f"{is_text}.ply")
    assert all(len(read_points(path)) == 20 for path in folder.iterdir())
    return on_files(sorted(folder.iterdir()), read_points)


def volumes(folder):
    frame = look(EXACT_CAMERA, room(), (1, 0, 1), pitch=0.4)
    volume = mapped([frame], voxel_size=0.1).volume
    write_guess(volume, sheet(-1))
    api.save_volume(volume, folder / "volume.safetensors")

    def use(path):
        mapper = api.Mapper(volume=api.load_volume(path))
        mapper.add(frame), mapper.mesh(), mapper.grids()
        api.distances(mapper.volume, [(2, 0, 0.5)], limit_m=mapper.volume.voxel_m * 10)

    return on_files([folder / "volume.safetensors"], use)


def scenes(folder):
    run, out = write_folder(folder / "run", [frame for frame, _ in walk(9)[1][::2]]), folder / "out"
    rough = api.VideoSettings(priors="classical", steps_a_frame=1, paths="none", splats=1000)
    api.scene4d(run, out, rough)
    torch.set_num_threads(1)

    def use(_):
        scene = api.load_scene(out)
        scene.render(scene.poses[0], stamp_s=100.1), read_mesh(out / "mesh.ply")

    names = "splats.ply", "camera.yaml", "trajectory.txt", "mesh.ply", *["motion.safetensors"] * 4
    return on_files([out / name for name in names], use)


KINDS = clouds, images, cloud_files, volumes, scenes


def main(rounds, seed, *kinds):
    warnings.simplefilter("ignore")
    used, faults = Counter(), {}
    for kind in [globals()[name] for name in kinds] or KINDS:
        with tempfile.TemporaryDirectory() as folder:
            attempt = kind(Path(folder))
            taken = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
            resource.setrlimit(resource.RLIMIT_DATA, (taken + MORE_BYTES, resource.RLIM_INFINITY))
            for number in range(int(rounds)):
                print(kind.__name__, number, end="\r", file=sys.stderr, flush=True)
                signal.setitimer(signal.ITIMER_PROF, EACH_S * (1 if used[kind.__name__] else 10))
                try:
                    attempt(np.random.default_rng([int(seed), number]))
                    used[kind.__name__] += 1
                except api.InputError:
                    pass
                except Exception as error:
                    place = traceback.extract_tb(error.__traceback__)[-1]
                    faults.setdefault(str(place), f"{number}: {traceback.format_exc(-3)}")
            signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps(used))
    sys.exit("\n".join(faults.values()) or None)


if __name__ == "__main__":
    main(*sys.argv[1:])

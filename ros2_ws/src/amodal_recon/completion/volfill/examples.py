"""Training examples for VolFill: a view's visible field, and the whole field in its cube."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from amodal_recon.completion.volfill.config import TRUNCATION, Config
from amodal_recon.completion.volfill.visible import cube_of
from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.sensors.frames import ColourView
from amodal_recon.simulation.outings import Places, any_camera, viewpoint

VIEWS_PER_ROOM = 5
WIDER = 1.15  # than the view: the part of the scene that is to be completed


class Example(NamedTuple):
    visible: Array
    whole: Array
    colour: ColourView | None


def examples(config: Config, places: Places, seed: Sequence[int]) -> Iterator[Example]:
    """Rooms are taken one at a time, since nothing in a view tells what is behind a wall."""
    rng = np.random.default_rng([*seed, 3])
    for room in places.pick(seed).rooms():
        for _ in range(VIEWS_PER_ROOM if len(room.pieces_m) != 1 else 1):
            device = any_camera(rng, 3 * config.grid, colour=config.feature_channels > 0)
            on_robot = rng.random() < 0.25
            roll = rng.normal(0, 0.01 if on_robot else rng.choice([0.05, 0.05, 0.4]))
            body = poses.from_angles(*viewpoint(room, rng, on_robot), roll)
            frame = device.look(room.scene, body, rng)
            points_m = frame.points_m(5)
            if len(points_m) < 0.2 * frame.depth.size:
                continue
            lattice, visible = cube_of(points_m, frame.pose, config)
            if config.grid * lattice.cell_m < rng.uniform(0.8, 2.2):  # a glimpse of one wall
                continue
            centres_m = lattice.centres_m().reshape(-1, 3)
            limit_m = TRUNCATION * lattice.cell_m
            local_m = poses.transform(poses.invert(frame.pose), centres_m)
            aside_m = device.camera.aside_m(local_m, WIDER).clip(0, limit_m)
            distance_m, near = np.full(len(aside_m), limit_m), aside_m < limit_m
            distance_m[near] = room.scene.distance_m(centres_m[near], limit_m)
            whole = 2 * np.minimum(np.hypot(distance_m, aside_m) / limit_m, 1) - 1
            yield Example(visible, whole.reshape(lattice.shape).astype(np.float32), frame.colour)

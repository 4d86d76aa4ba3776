import subprocess
import sys
from pathlib import Path

SCRIPT = """
import numpy as np
from numba.core.dispatcher import Dispatcher

from amodal_recon.geometry.poses import from_angles
from amodal_recon.live.live_map import LiveMap
from amodal_recon.live.settings import MapperSettings
from amodal_recon.live.warming import warm_mapper
from amodal_recon.sensors.frames import Jump
from amodal_recon.simulation.devices import Lidar
from worlds import CAMERA, look, room

frames = [look(device, room(), (x, 0, 1)) for x in (0, 1) for device in (CAMERA, Lidar())]
for frame in frames:
    frame.base = np.eye(4)
warm_mapper()
Dispatcher.compile = lambda kernel, types: exit(f"{kernel.__name__} was not ready for {types}")
live = LiveMap(MapperSettings())
for frame in (*frames, Jump(0, from_angles((0.5, 0, 0)), np.zeros(3), new_frame=False)):
    live.add(frame, "map")
    live.refresh()
"""


def test_a_warmed_mapper_waits_for_no_kernel():
    """In a process of its own, where no other test has loaded any."""
    subprocess.run([sys.executable, "-c", SCRIPT], cwd=Path(__file__).parents[1], check=True)

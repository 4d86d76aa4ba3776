"""The executables. Each sets up its process before the libraries that read that set-up load."""

import os
import signal
import sys
from importlib import import_module

from amodal_recon.errors import InputError

LOW_PRIORITY = 10


def _start(module: str, node: str, niceness: int) -> None:
    os.nice(niceness)
    for name in ("OPENBLAS_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"):  # `threads` is all that we take
        os.environ.setdefault(name, "1")
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os._exit(0))  # there is nothing to lose yet
    try:
        base, shell = (import_module(f"amodal_recon.nodes.{name}") for name in ("base", module))
    except ModuleNotFoundError as error:
        name = str(error.name).partition(".")[0]
        if name != "rclpy" and not name.endswith(("_msgs", "_srvs", "_interfaces")):
            raise
        sys.exit(
            f"Error: The ROS 2 package {name} is missing: source your ROS set-up, and install "
            f"ros-$ROS_DISTRO-{name.replace('_', '-')}."
        )
    try:
        base.run(getattr(shell, node))
    except InputError as error:
        sys.exit(f"Error: {base.reworded(str(error))}")


def mapper() -> None:
    _start("mapper", "MapperNode", 0)


def completer() -> None:
    _start("completer", "CompleterNode", LOW_PRIORITY)


def surface_fitter() -> None:
    _start("surface_fitter", "SurfaceFitterNode", LOW_PRIORITY)


def scene_builder() -> None:
    _start("scene_builder", "SceneBuilderNode", LOW_PRIORITY)


def simulated_robot() -> None:
    _start("simulated_robot", "SimulatedRobotNode", 0)

"""What every node has: described and checked parameters, diagnostics, and a clean exit."""

import difflib
import gc
import os
import re
import resource
import signal
import threading
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import ParameterDescriptor, SetParametersResult
from rclpy.clock import Clock, ClockType
from rclpy.executors import SingleThreadedExecutor
from rclpy.node import Node
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from rclpy.signals import SignalHandlerOptions

from amodal_recon.errors import InputError, printable
from amodal_recon.live.health import Health
from amodal_recon.live.settings import PARAMETERS
from amodal_recon.sensors.tally import kind_of

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
CHANGEABLE = ("save_path", "load_path", "scene_path")
FORGET_S = 10.0  # a problem that stayed away this long is logged again if it returns
STUCK_S = 5.0
ALONE_S = 10.0


def reworded(text: str) -> str:
    """A message of the library's, with parameters in place of command options."""
    text = re.sub(r"(?<= )--([a-z-]+)", lambda found: f"`{found[1].replace('-', '_')}`", text)
    return printable(re.sub(r", (add it with .*), or give `poses`", r", or \1", text)).replace(
        ", or give `poses`", ""
    )


class AmodalNode(Node):  # type: ignore[misc]
    """The executor's thread only receives and reports; `prepare` and `step` have their own."""

    def __init__(self, name: str) -> None:
        super().__init__(
            name, namespace="amodal", automatically_declare_parameters_from_overrides=True
        )
        self._model, self._names = PARAMETERS[name]
        self._given = self._declare()
        self.settings: Any = self._model(**self._given)
        self.add_on_set_parameters_callback(self._change)
        self.is_ready, self.stopping, self.failure = False, False, ""
        self._logged_s: dict[str, float] = {}
        self._fault: tuple[str, float] = ("", 0.0)
        self._stepped_s, self._usage = 0.0, (time.monotonic(), time.process_time())
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self.every(1.0, self._report)
        self.every(0.2, lambda: None)  # wakes the executor, which a signal does not

    def prepare(self) -> None:
        """Load and warm whatever is slow."""

    def step(self) -> None:
        """Wait briefly for work, and do it."""
        raise NotImplementedError

    def finish(self) -> None:
        """After the last step."""

    def health(self) -> Health:
        raise NotImplementedError

    def every(self, period_s: float, callback: Callable[[], None]) -> None:
        """By a steady clock, so that the node still speaks when simulated time stands still."""
        self.create_timer(period_s, callback, clock=Clock(clock_type=ClockType.STEADY_TIME))

    def path(self, name: str) -> Path:
        if not (path := getattr(self.settings, name)):
            node = self.get_fully_qualified_name()
            raise InputError(f"Set the path first: ros2 param set {node} {name} FOLDER")
        return path

    def _declare(self) -> dict[str, Any]:
        given = {}
        for name, parameter in self.get_parameters_by_prefix("").items():
            if name in self._names:
                given[name] = "" if parameter.value is None else parameter.value  # from []
                self.undeclare_parameter(name)
            elif near := difflib.get_close_matches(name, self._names, n=1, cutoff=0.8):
                raise InputError(f"There is no parameter {name!r}; did you mean {near[0]!r}?")
            elif name not in ("use_sim_time", "start_type_description_service"):
                # A robot's file can hold parameters for all of its nodes.
                self.get_logger().warning(f"{printable(name)} is not a parameter of this node.")
        for name in self._names:
            # Typed by the settings, not by ROS, so that 1 is as good as 1.0.
            descriptor = ParameterDescriptor(
                description=self._model.describe(name),
                dynamic_typing=True,
                read_only=name not in CHANGEABLE,
            )
            default = self._model.model_fields[name].default
            self.declare_parameter(name, "" if default in (None, ()) else default, descriptor)
        return self._without_blanks(given)

    def _without_blanks(self, given: dict[str, Any]) -> dict[str, Any]:
        """ROS has no null, so an empty string stands for it, or else for the default."""
        fields = self._model.model_fields
        return {
            name: None if value == "" else value
            for name, value in given.items()
            if value != "" or type(None) in getattr(fields[name].annotation, "__args__", ())
        }

    def _change(self, parameters: list[Parameter]) -> SetParametersResult:
        changes = {each.name: each.value for each in parameters if each.name in self._names}
        given = self._given | self._without_blanks(changes)
        try:
            self.settings, self._given = self._model(**given), given
        except InputError as error:
            return SetParametersResult(successful=False, reason=str(error))
        return SetParametersResult(successful=True)

    def work(self) -> None:
        try:
            self.prepare()
        except Exception as error:
            self.failure = str(error) if isinstance(error, InputError) else traceback.format_exc()
            self.stopping = True
            return
        gc.freeze()  # or each full collection walks the libraries for 70 ms
        self._stepped_s, self.is_ready = time.monotonic(), True
        while not self.stopping:
            self.survive(self.step)
            self._stepped_s = time.monotonic()

    def survive(self, work: Callable[[], None]) -> None:
        """A robot is better off with its map and a fault than without the node."""
        try:
            work()
        except Exception as error:
            fault = f"An internal error was survived; please report it: {error!r}"
            if kind_of(fault) not in (*self._logged_s, kind_of(self._fault[0])):
                self.get_logger().error(traceback.format_exc())
            self._fault = fault, time.monotonic()
            time.sleep(0.01)

    def _report(self) -> None:
        now_s, cpu_s = time.monotonic(), time.process_time()
        health = Health("Starting; the first start compiles kernels for a minute.")
        if self.is_ready:
            health = self.health()
            if now_s - self._stepped_s > STUCK_S:
                health.problems.append(
                    f"One step has taken {now_s - self._stepped_s:.0f} s so far."
                )
        if self._fault[0] and now_s - self._fault[1] < STUCK_S:
            health.problems.append(self._fault[0])
        self._log(health, now_s)
        pages = int(Path("/proc/self/statm").read_text().split()[1])
        health.values["CPU %"] = f"{100 * (cpu_s - self._usage[1]) / (now_s - self._usage[0]):.0f}"
        health.values["memory MB"] = f"{pages * resource.getpagesize() / 2**20:.0f}"
        self._usage = now_s, cpu_s
        level = DiagnosticStatus.WARN if health.problems else DiagnosticStatus.OK
        status = DiagnosticStatus(
            level=level if health.is_working else DiagnosticStatus.ERROR,
            name=self.get_fully_qualified_name(),
            hardware_id=os.uname().nodename,
            message=reworded(" ".join([health.summary, *health.problems])),
            values=[KeyValue(key=key, value=value) for key, value in health.values.items()],
        )
        message = DiagnosticArray(status=[status])
        message.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(message)

    def _log(self, health: Health, now_s: float) -> None:
        """Each thing once, for as long as it lasts."""
        logged = {kind: at_s for kind, at_s in self._logged_s.items() if now_s - at_s < FORGET_S}
        for text in health.notices if self.is_ready else [health.summary]:
            if text not in logged:
                self.get_logger().info(reworded(text))
            logged[text] = now_s
        for text in health.problems:
            if kind_of(text) not in logged:
                self.get_logger().warning(reworded(text))
            logged[kind_of(text)] = now_s
        self._logged_s = logged


class HelperNode(AmodalNode):
    """Answers what the mapper sends on one topic."""

    def __init__(self, name: str, topic: str) -> None:
        super().__init__(name)
        self._topic, self._with_mapper_s = self.resolve_topic_name(topic), time.monotonic()

    def mapper_problems(self) -> list[str]:
        if self.count_publishers(self._topic):
            self._with_mapper_s = time.monotonic()
        elif time.monotonic() - self._with_mapper_s > ALONE_S:
            return ["No mapper is in reach: check the namespace and ROS_DOMAIN_ID."]
        return []


def run(make_node: Callable[[], AmodalNode]) -> None:
    """Until SIGINT or SIGTERM. Raises InputError if the node cannot start or finish."""
    rclpy.init(signal_handler_options=SignalHandlerOptions.NO)
    node, executor = make_node(), SingleThreadedExecutor()
    for number in (signal.SIGINT, signal.SIGTERM):  # a second signal must not cut a save short
        signal.signal(number, lambda *_: setattr(node, "stopping", True))
    executor.add_node(node)
    worker = threading.Thread(target=node.work, daemon=True)
    worker.start()
    try:
        while not node.stopping:
            node.survive(executor.spin_once)
    finally:
        node.stopping = True
        if node.is_ready:
            worker.join()
            node.finish()
        node.destroy_node()
        rclpy.shutdown()
    if node.failure:
        raise InputError(node.failure)
    if worker.is_alive():  # inside the compiler, which does not survive Python's own exit
        os._exit(0)

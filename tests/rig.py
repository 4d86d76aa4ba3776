"""The node executables as processes, and a robot and a Nav2 to talk to them, over real DDS."""

import fcntl
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import rclpy
import yaml
from diagnostic_msgs.msg import DiagnosticArray
from map_msgs.msg import OccupancyGridUpdate
from nav_msgs.msg import OccupancyGrid
from rclpy.executors import SingleThreadedExecutor
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from rclpy.signals import SignalHandlerOptions
from std_srvs.srv import Trigger

from amodal_recon.mapping.grids import Grids
from messages import serialised
from waiting import until


def claim_domain():
    """A DDS domain that no other rig on this machine uses, and the file that holds it."""
    for domain in random.sample(range(20, 100), 80):
        file = (Path(tempfile.gettempdir()) / f"amodal-domain-{os.getuid()}-{domain}").open("w")
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return domain, file
        except BlockingIOError:
            file.close()
    raise AssertionError("every DDS domain is taken")


def qos(depth=10, reliable=True, latched=False):
    return QoSProfile(
        depth=depth,
        reliability=ReliabilityPolicy.RELIABLE if reliable else ReliabilityPolicy.BEST_EFFORT,
        durability=DurabilityPolicy.TRANSIENT_LOCAL if latched else DurabilityPolicy.VOLATILE,
    )


class Process:
    def __init__(self, words, log, **options):
        self._log = log
        with log.open("w") as file:
            self.popen = subprocess.Popen(
                list(map(str, words)), stdout=file, stderr=file, **options
            )

    @property
    def log(self):
        return self._log.read_text()

    def stop(self, number=signal.SIGINT):
        self.popen.send_signal(number)
        return self.popen.wait(60)


class GridView:
    """Follows a grid and its updates as Nav2's StaticLayer does, and checks what it rejects."""

    def __init__(self, node, topic, on_change=lambda view: None):
        self.values, self.wholes, self.patches, self._on_change = None, [], 0, on_change
        node.create_subscription(OccupancyGrid, topic, self._whole, qos(1, latched=True))
        node.create_subscription(
            OccupancyGridUpdate, f"{topic}_updates", self._patch, qos(1, reliable=False)
        )

    def _whole(self, grid):
        info, at = grid.info, grid.info.origin.position
        values = np.frombuffer(grid.data, np.int8).reshape(info.height, info.width)
        assert grid.header.frame_id and values.size and info.origin.orientation.w == 1
        self.frame, self.stamp, self.values = grid.header.frame_id, grid.header.stamp, values
        self._grids = Grids((at.x, at.y), round(info.resolution, 6), values, values, values)
        self.wholes.append((time.monotonic(), values.shape, (at.x, at.y)))
        self._on_change(self)

    def _patch(self, patch):
        if self.values is not None and patch.header.frame_id == self.frame:
            place = self.values[patch.y : patch.y + patch.height, patch.x : patch.x + patch.width]
            if place.shape == (patch.height, patch.width):
                place[:] = np.frombuffer(patch.data, np.int8).reshape(place.shape)
                self.patches += 1
                self._on_change(self)

    def at(self, points_m):
        return (
            np.full(len(points_m), -1) if self.values is None else self._grids.at("map", points_m)
        )

    def cells_m(self, value):
        if self.values is None:
            return np.empty((0, 2))
        return self._grids.centres_m(self._grids.map == value)

    def agreement(self, grids):
        """With `map` of these grids, over the cells that either knows."""
        places = np.r_[grids.centres_m(grids.map >= 0), self.cells_m(0), self.cells_m(100)]
        places = np.unique(np.floor(places / grids.resolution_m), axis=0) + 0.5
        places *= grids.resolution_m
        return np.mean(self.at(places) == grids.at("map", places))


class Rig:
    def __init__(self, folder, reach="LOCALHOST"):
        self.folder, self.processes, self.statuses, self._publishers = folder, [], {}, {}
        os.environ["ROS_AUTOMATIC_DISCOVERY_RANGE"] = reach
        domain, self._claim = claim_domain()
        os.environ["ROS_DOMAIN_ID"] = str(domain)
        os.environ["ROS_LOG_DIR"] = str(folder / "log")
        self._context = rclpy.Context()
        rclpy.init(context=self._context, signal_handler_options=SignalHandlerOptions.NO)
        self.node = rclpy.create_node("rig", context=self._context)
        self.node.create_subscription(DiagnosticArray, "/diagnostics", self._diagnosed, 10)
        self._executor, self._running, self._errors = (
            SingleThreadedExecutor(context=self._context),
            True,
            [],
        )
        self.node.create_timer(0.1, lambda: None)  # so that the spinning can be stopped
        self._executor.add_node(self.node)
        self._thread = threading.Thread(target=self._spin, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        logs = ""
        for process in self.processes:
            if process.popen.poll() is None:
                process.stop()
            logs += process.log
        self._running = False
        self._thread.join()
        self.node.destroy_node()
        rclpy.shutdown(context=self._context)
        self._claim.close()
        print(logs, file=sys.stderr)
        assert not self._errors and "Traceback" not in logs

    def _spin(self):
        while self._running:
            try:
                self._executor.spin_once()
            except Exception as error:
                self._errors.append(error)

    def _diagnosed(self, array):
        self.statuses.update({status.name.split("/")[-1]: status for status in array.status})

    def said(self, node="mapper"):
        return self.statuses[node].message if node in self.statuses else ""

    def value(self, key, node="mapper"):
        pairs = self.statuses[node].values if node in self.statuses else []
        return float(next((pair.value for pair in pairs if pair.key == key), 0))

    def start(self, node, *words, executable=None, under=(), wait=True, **parameters):
        name = self.folder / f"{node}-{len(self.processes)}"
        words = [*under, executable or Path(sys.executable).with_name(node), "--ros-args", *words]
        if parameters:
            file = name.with_suffix(".yaml")
            file.write_text(yaml.safe_dump({"/**": {"ros__parameters": parameters}}))
            words += ["--params-file", file]
        self.statuses.pop(node, None)
        self.processes.append(process := Process(words, name.with_suffix(".log")))
        if wait:
            self.wait_for(process, node)
        return process

    def wait_for(self, process, node):
        def is_ready():
            assert process.popen.poll() is None, process.log
            return self.said(node) and not self.said(node).startswith("Starting")

        until(is_ready, 180)

    def advertise(self, messages, reliable=True, wait=True):
        """Make publishers, and wait for a subscriber to the new ones, or to those named."""
        new = {topic: kind for _, topic, kind, _ in serialised(messages)}
        new = {topic: kind for topic, kind in new.items() if topic not in self._publishers}
        for topic, kind in new.items():
            package, _, name = kind.split("/")
            latched = topic.endswith("tf_static")
            profile = qos(100 if "tf" in topic else 10, reliable or latched, latched)
            message = getattr(import_module(f"{package}.msg"), name)
            self._publishers[topic] = self.node.create_publisher(message, topic, profile)
        for topic in new if wait is True else wait or ():
            until(self._publishers[topic].get_subscription_count)
        time.sleep(0.3 * bool(new))  # the other side learns of the match a moment later

    def withdraw(self, topic):
        self.node.destroy_publisher(self._publishers.pop(topic))

    def listeners(self, topic):
        return self._publishers[topic].get_subscription_count()

    def publish(self, topic, data):
        self._publishers[topic].publish(data)

    def play(self, messages, speed=1.0, **options):
        self.advertise(messages := serialised(messages), **options)
        start_s = time.monotonic() - messages[0][0] / speed
        for time_s, topic, _, data in messages:
            time.sleep(max(start_s + time_s / speed - time.monotonic(), 0))
            self.publish(topic, data)

    def watch(self, name, **options):
        return GridView(self.node, f"/amodal/{name}", **options)

    def listen(self, kind, topic):
        heard = []
        self.node.create_subscription(kind, topic, lambda message: heard.append(message), 100)
        return heard

    def call(self, name, kind=Trigger, **fields):
        client = self.node.create_client(kind, f"/amodal/{name}")
        assert client.wait_for_service(20)
        time.sleep(0.2)  # for the reply's way back to be matched too
        reply = client.call_async(kind.Request(**fields))
        until(reply.done, 120)
        return reply.result()

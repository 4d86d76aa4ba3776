"""The completer node: a window of the map in; its predicted surface out."""

import threading
import time

from sensor_msgs.msg import PointCloud2

from amodal_recon.completion.tiling import predict
from amodal_recon.errors import InputError
from amodal_recon.live.health import Health
from amodal_recon.live.warming import warm_completer
from amodal_recon.mapping.guesses import Answer
from amodal_recon.nodes import voxels
from amodal_recon.nodes.base import AmodalNode
from amodal_recon.pipeline import load_completer

ALONE_S = 10.0


class CompleterNode(AmodalNode):
    def __init__(self) -> None:
        super().__init__("completer")
        self._newest: PointCloud2 | None = None
        self._arrived = threading.Event()
        self._done, self._cost_s, self._problem = 0, 0.0, ""
        self._with_mapper_s = time.monotonic()

    def prepare(self) -> None:
        self._completer = load_completer(self.settings)
        if not self._completer:
            self.get_logger().info("The completer is 'none', so this node has nothing to do.")
            self.stopping = True
            return
        warm_completer(self._completer)
        self._guesses = self.create_publisher(PointCloud2, "guesses", 10)
        self.create_subscription(PointCloud2, "local_map", self._receive, 1)

    def _receive(self, cloud: PointCloud2) -> None:
        self._newest = cloud
        self._arrived.set()

    def step(self) -> None:
        if not self._arrived.wait(0.2):
            return
        self._arrived.clear()
        cloud, started_s = self._newest, time.monotonic()
        assert cloud and self._completer
        try:
            epoch, window = voxels.to_request(cloud)
        except InputError as error:
            self._problem = f"A message on local_map was skipped: {error}"
            return
        answer = voxels.from_answer(Answer(epoch, predict(window, self._completer)))
        answer.header.stamp = cloud.header.stamp
        self._guesses.publish(answer)
        self._done, self._cost_s, self._problem = self._done + 1, time.monotonic() - started_s, ""

    def health(self) -> Health:
        values = {"completions": str(self._done), "completion ms": f"{1000 * self._cost_s:.0f}"}
        problems = [self._problem] if self._problem else []
        if self.count_publishers(self.resolve_topic_name("local_map")):
            self._with_mapper_s = time.monotonic()
        elif time.monotonic() - self._with_mapper_s > ALONE_S:
            problems.append("No mapper is in reach: check the namespace and ROS_DOMAIN_ID.")
        return Health(f"Completing with {self.settings.completer}.", problems, values=values)

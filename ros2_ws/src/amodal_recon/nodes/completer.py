"""The completer node: a window of the map in, with a view for VolFill; guesses out."""

import threading
import time
from functools import partial

from sensor_msgs.msg import PointCloud2

from amodal_recon.completion.prediction import abstention, predict
from amodal_recon.completion.views import View
from amodal_recon.errors import InputError
from amodal_recon.live.health import Health
from amodal_recon.live.warming import warm_completer
from amodal_recon.mapping.guesses import Answer
from amodal_recon.nodes import voxels
from amodal_recon.nodes.base import HelperNode
from amodal_recon.pipeline import load_completer


class CompleterNode(HelperNode):
    def __init__(self) -> None:
        super().__init__("completer", "local_map")
        self._newest: dict[str, PointCloud2] = {}
        self._view: tuple[str, View] | None = None  # with its message's frame_id
        self._arrived = threading.Event()
        self._done, self._cost_s, self._problem = 0, 0.0, ""

    def prepare(self) -> None:
        self._completer = load_completer(self.settings)
        if not self._completer:
            self.get_logger().info("The completer is 'none', so this node has nothing to do.")
            self.stopping = True
            return
        if self.settings.completes_views:
            self.create_subscription(PointCloud2, "local_view", partial(self._receive, "view"), 1)
        else:
            warm_completer(self._completer)
        self._guesses = self.create_publisher(PointCloud2, "guesses", 10)
        self.create_subscription(PointCloud2, "local_map", partial(self._receive, "window"), 1)

    def _receive(self, kind: str, cloud: PointCloud2) -> None:
        self._newest[kind] = cloud
        self._arrived.set()

    def step(self) -> None:
        if not self._arrived.wait(0.2):
            return
        self._arrived.clear()
        cloud, view, started_s = (
            self._newest.get("window"),
            self._newest.get("view"),
            time.monotonic(),
        )
        assert self._completer
        is_paired = cloud and view and view.header.stamp == cloud.header.stamp
        if not cloud or (self.settings.completes_views and not is_paired):
            return
        try:
            epoch, window, _ = voxels.to_request(cloud)
        except InputError as error:
            self._problem = f"A message on local_map was skipped: {error}"
            return
        try:
            guesses = predict(window, self._completer, self._open(view) if view else None)
            self._done, self._problem = self._done + 1, ""
        except InputError as error:  # answered all the same, or the mapper would wait
            guesses, self._problem = [abstention(window)], f"A view was skipped: {error}"
        for guess in guesses:
            answer = voxels.from_answer(Answer(epoch, guess))
            answer.header.stamp = cloud.header.stamp
            self._guesses.publish(answer)
        self._cost_s = time.monotonic() - started_s

    def _open(self, cloud: PointCloud2) -> View:
        """The same object for the same view, which the completer then need not run on again."""
        if not self._view or self._view[0] != cloud.header.frame_id:
            self._view = cloud.header.frame_id, voxels.to_view(cloud)
        return self._view[1]

    def health(self) -> Health:
        values = {"completions": str(self._done), "completion ms": f"{1000 * self._cost_s:.0f}"}
        problems = [*filter(None, [self._problem]), *self.mapper_problems()]
        return Health(f"Completing with {self.settings.completer}.", problems, values=values)

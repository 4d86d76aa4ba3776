"""The surface fitter node: a tile of the map with its gaps in; fitted surface out."""

import time
from collections import deque
from threading import Event

import torch
from sensor_msgs.msg import PointCloud2

from amodal_recon.errors import InputError
from amodal_recon.live.health import Health
from amodal_recon.live.warming import warm_fitter
from amodal_recon.mapping.guesses import Answer
from amodal_recon.nodes import voxels
from amodal_recon.nodes.base import HelperNode
from amodal_recon.surface.gap_fitter import GapFitter


class SurfaceFitterNode(HelperNode):
    def __init__(self) -> None:
        super().__init__("surface_fitter", "local_tile")
        self._newest: deque[PointCloud2] = deque(maxlen=1)
        self._arrived, self._fitter = Event(), GapFitter()
        self._cost_s, self._problem = 0.0, ""

    def prepare(self) -> None:
        torch.set_num_threads(self.settings.threads)
        warm_fitter()
        self._guesses = self.create_publisher(PointCloud2, "guesses", 10)
        self.create_subscription(PointCloud2, "local_tile", self._receive, 1)

    def _receive(self, cloud: PointCloud2) -> None:
        self._newest.append(cloud)
        self._arrived.set()

    def step(self) -> None:
        self._arrived.wait(0.2)
        self._arrived.clear()
        if not self._newest:
            return
        cloud, started_s, diverged = self._newest.pop(), time.monotonic(), self._fitter.diverged
        try:
            epoch, gaps = voxels.to_tile(cloud)
        except InputError as error:
            self._problem = f"A message on local_tile was skipped: {error}"
            return
        answer = voxels.from_answer(Answer(epoch, self._fitter.fit(gaps, epoch)))
        answer.header.stamp = cloud.header.stamp
        self._guesses.publish(answer)
        self._cost_s = time.monotonic() - started_s
        self._problem = "A fit diverged, and was left out." * (self._fitter.diverged > diverged)

    def health(self) -> Health:
        fitter = self._fitter
        values = {"fits": fitter.fitted, "diverged": fitter.diverged, "fit ms": 1000 * self._cost_s}
        return Health(
            "Fitting surface between a lidar's rings." if fitter.fitted else "Waiting for lidar.",
            [*filter(None, [self._problem]), *self.mapper_problems()],
            values={key: f"{value:.0f}" for key, value in values.items()},
        )

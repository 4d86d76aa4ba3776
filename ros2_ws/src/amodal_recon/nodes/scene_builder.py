"""The scene builder node: keyframes in; on request, a scene folder and its fitted surface out."""

import json
import time
from collections.abc import Callable
from functools import partial

from sensor_msgs.msg import PointCloud2
from std_msgs.msg import String
from std_srvs.srv import Trigger

from amodal_recon.errors import InputError
from amodal_recon.live.health import Health
from amodal_recon.live.scene_jobs import BUILDING, FAILED, SceneJobs, Status
from amodal_recon.mapping.guesses import Answer
from amodal_recon.nodes import voxels
from amodal_recon.nodes.base import LATCHED, HelperNode, reworded


class SceneBuilderNode(HelperNode):
    def __init__(self) -> None:
        super().__init__("scene_builder", "keyframes")
        self._jobs, self._problem = SceneJobs(self.settings, self._tell, self._send), ""
        self._guesses = self.create_publisher(PointCloud2, "guesses", 100)
        self._progress = self.create_publisher(String, "scene_progress", LATCHED)
        self.create_subscription(PointCloud2, "keyframes", self._receive, 5)
        for name, action in (
            ("build_scene", lambda: self._jobs.start(self.path("scene_path"), moving=False)),
            ("build_scene4d", lambda: self._jobs.start(self.path("scene_path"), moving=True)),
            ("cancel_scene", self._jobs.cancel),
        ):
            self.create_service(Trigger, name, partial(_serve, action))
        self._tell(self._jobs.status)

    def _receive(self, cloud: PointCloud2) -> None:
        try:
            self._jobs.add(voxels.to_keyframe(cloud))
            self._problem = ""
        except InputError as error:
            self._problem = f"A message on keyframes was skipped: {error}"

    def _tell(self, status: Status) -> None:
        facts = status._replace(message=reworded(status.message))._asdict()
        self._progress.publish(String(data=json.dumps(facts)))

    def _send(self, answer: Answer) -> None:
        self._guesses.publish(voxels.from_answer(answer))

    def step(self) -> None:
        time.sleep(0.2)

    def finish(self) -> None:
        self._jobs.stop()

    def health(self) -> Health:
        state, message, *_ = self._jobs.status
        counts = {"keyframes": self._jobs.keyframes.frames, "recent frames": self._jobs.recent}
        return Health(
            f"Building a scene: {message}." if state == BUILDING else "Keeping keyframes.",
            [*filter(None, [self._problem, message * (state == FAILED)]), *self.mapper_problems()],
            values={key: str(len(frames)) for key, frames in counts.items()},
        )


def _serve(
    action: Callable[[], str], _: Trigger.Request, reply: Trigger.Response
) -> Trigger.Response:
    try:
        reply.message, reply.success = reworded(action()), True
    except InputError as error:
        reply.message = reworded(str(error))
    return reply

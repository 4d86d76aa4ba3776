"""The mapper node: sensors and tf in; grids and a mesh out."""

import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from typing import Any

from map_msgs.msg import OccupancyGridUpdate
from nav_msgs.msg import OccupancyGrid
from rclpy import task
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.serialization import deserialize_message
from sensor_msgs.msg import PointCloud2
from std_srvs.srv import Trigger
from tf2_msgs.msg import TFMessage  # noqa: F401  # so that its absence shows at the start
from visualization_msgs.msg import MarkerArray

from amodal_recon.errors import InputError
from amodal_recon.live.engine import Engine
from amodal_recon.live.grid_feed import PATCHED, Piece
from amodal_recon.live.health import Health, Monitor
from amodal_recon.live.inbox import Letter
from amodal_recon.live.keyframe_feed import Keyframe
from amodal_recon.live.mesh_feed import Batch
from amodal_recon.live.requests import Request
from amodal_recon.live.tile_requests import TileRequest
from amodal_recon.live.warming import warm_mapper
from amodal_recon.mapping.grids import NAMES
from amodal_recon.mapping.storage import FILE_NAME
from amodal_recon.nodes import grids, markers, voxels
from amodal_recon.nodes.base import LATCHED, AmodalNode, reworded
from amodal_recon.nodes.subscriptions import Audience, Subscriptions
from amodal_recon.sensors.headers import Message
from amodal_recon.sensors.streams import SENSOR_TYPES, is_a, is_measurement


class MapperNode(AmodalNode):
    def __init__(self) -> None:
        super().__init__("mapper")
        # In /robot1/amodal, other robots' sensors are not ours.
        self._scope = self.get_namespace().rpartition("/")[0] + "/"
        self._named = self.settings.resolved(self._scope)
        self._guesses = self.resolve_topic_name("guesses")
        self.wants_mesh = self.wants_windows = self.wants_views = self.wants_tiles = False
        self.wants_keyframes = False
        self._engine = Engine(self._named, self)
        self._monitor = Monitor(self._engine)
        publisher = self.create_publisher
        self._wholes = {name: publisher(OccupancyGrid, name, LATCHED) for name in NAMES}
        self._patches = {n: publisher(OccupancyGridUpdate, f"{n}_updates", 10) for n in PATCHED}
        self._mesh = publisher(MarkerArray, "mesh", 50)
        self._windows = publisher(PointCloud2, "local_map", 1)
        self._views = publisher(PointCloud2, "local_view", 1)
        self._tiles = publisher(PointCloud2, "local_tile", 1)
        self._keyframes = publisher(PointCloud2, "keyframes", 5)
        watched = {**{name: self._wholes[name] for name in PATCHED}, "mesh": self._mesh}
        self._audiences = {name: Audience(self, each) for name, each in watched.items()}
        self._inputs = Subscriptions(self, self.settings.qos, self._receive)
        self.every(0.25, self._follow_graph)
        waiting = ReentrantCallbackGroup()  # so that a call that waits holds up no message
        for name, start in (
            ("save_map", lambda: self._engine.save(self.path("save_path"))),
            ("load_map", lambda: self._engine.load(self.path("load_path"))),
            ("reset", self._engine.reset),
        ):
            self.create_service(Trigger, name, self._service(start), callback_group=waiting)

    def prepare(self) -> None:
        warm_mapper()
        path = self.settings.load_path
        if path and path == self.settings.save_path and not (path / FILE_NAME).exists():
            self.get_logger().info(f"There is no map in {path} yet, so a new one is begun.")
        elif path:
            self._wait_for(self._engine.load(path))
        self._monitor = Monitor(self._engine)

    def step(self) -> None:
        self._engine.step()

    def finish(self) -> None:
        self._engine.finish_jobs()
        epoch = self._engine.map.epoch
        if self.settings.save_path and epoch and epoch.volume.block_count:
            self._wait_for(self._engine.save(self.settings.save_path))

    def _wait_for(self, job: Future[str]) -> None:
        self._engine.finish_jobs()
        self.get_logger().info(job.result())

    def health(self) -> Health:
        health = self._monitor.check(self.wants_windows, self.wants_tiles)
        if self.get_clock().now().nanoseconds == 0 and not health.is_working:
            health.problems.append("use_sim_time is set, but nothing has come on /clock.")
        return health

    def _follow_graph(self) -> None:
        if not self.is_ready:
            return
        published = self._inputs.published(self._matters)
        wanted = self._engine.intake.announce(published)
        for name in ("tf", "tf_static"):  # a robot with a namespace may have its own
            own = self._scope + name
            topic = own if own in published else self.resolve_topic_name(f"/{name}")
            if topic in published:
                wanted[topic] = published[topic]
        ours = {publisher.topic_name for publisher in self._wholes.values()}
        for name in (self._guesses, self._named.odometry_topic, self._named.existing_map):
            if name in published.keys() - ours:
                wanted[name] = published[name]
        self._inputs.keep(wanted)
        for name in PATCHED:
            if self._audiences[name].has_grown():
                self._engine.grid_feed.resend(name)
        if self._audiences["mesh"].has_grown():
            self._engine.mesh_feed.resend()
        self.wants_mesh = self._audiences["mesh"].count > 0
        self.wants_windows, self.wants_tiles = map(self._is_answered, (self._windows, self._tiles))
        self.wants_keyframes = self._is_answered(self._keyframes)
        readers = self.get_subscriptions_info_by_topic(self._views.topic_name)
        self.wants_views = any(reader.node_name == "completer" for reader in readers)

    def _is_answered(self, publisher: Any) -> bool:
        """A bag recorder may listen too, but it publishes no guesses."""
        readers = self.get_subscriptions_info_by_topic(publisher.topic_name)
        writers = self.get_publishers_info_by_topic(self._guesses)
        names = [
            {(end.node_namespace, end.node_name) for end in ends} for ends in (readers, writers)
        ]
        return publisher.get_subscription_count() > 0 and bool(names[0] & names[1])

    def _matters(self, name: str, kind: str) -> bool:
        if is_a(kind, *SENSOR_TYPES, "CustomMsg"):
            return name.startswith(self._scope) or name == self._guesses or bool(self._named.topics)
        if kind == "nav_msgs/msg/OccupancyGrid":
            return bool(name == self._named.existing_map)
        if kind == "nav_msgs/msg/Odometry":
            return bool(name == self._named.odometry_topic)
        return kind == "tf2_msgs/msg/TFMessage"

    def _receive(self, topic: str, kind: str, message: Any, data: bytes) -> None:
        clock_s = 1e-9 * self.get_clock().now().nanoseconds
        opener = partial(self._open, topic, message, data)
        letter = Letter(topic, kind, opener, len(data), time.monotonic(), clock_s)
        self._engine.inbox.put(letter, is_measurement(kind))

    def _open(self, topic: str, kind: Any, data: bytes) -> Message:
        try:
            message = deserialize_message(data, kind)
        except (RuntimeError, ValueError, MemoryError):
            raise InputError(f"its bytes are not a {kind.__name__}.") from None
        if topic == self._guesses:
            return voxels.to_answer(message)
        return grids.to_other_map(message) if kind is OccupancyGrid else message

    def send_grid(self, piece: Piece) -> None:
        publisher = (self._wholes if piece.cells is None else self._patches)[piece.name]
        if piece.cells is None or publisher.get_subscription_count():
            publisher.publish(grids.from_piece(piece, self.get_clock().now().to_msg()))

    def send_mesh(self, batch: Batch) -> None:
        self._mesh.publish(markers.serialise(batch))

    def send_window(self, request: Request) -> None:
        cloud = voxels.from_request(request)
        cloud.header.stamp = self.get_clock().now().to_msg()
        if request.view:
            view = voxels.from_view(request.view)
            view.header.stamp = cloud.header.stamp
            self._views.publish(view)
        self._windows.publish(cloud)

    def send_tile(self, request: TileRequest) -> None:
        cloud = voxels.from_tile(request)
        cloud.header.stamp = self.get_clock().now().to_msg()
        self._tiles.publish(cloud)

    def send_keyframe(self, keyframe: Keyframe) -> None:
        self._keyframes.publish(voxels.from_keyframe(keyframe))

    def _service(self, start: Callable[[], Future[str]]) -> Callable[..., Any]:
        async def serve(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            try:
                job, done = start(), task.Future(executor=self.executor)
                job.add_done_callback(done.set_result)
                await done
                response.success, response.message = True, reworded(job.result())
                self.get_logger().info(response.message)
            except Exception as error:
                known = isinstance(error, InputError)
                response.message = reworded(str(error) if known else repr(error))
                self.get_logger().error(response.message)
            return response

        return serve

"""A robot in a simulated flat, with sensors and tf, for trying the suite with no hardware."""

import time
from array import array
from typing import Any

import numpy as np
from geometry_msgs.msg import TransformStamped
from sensor_msgs.msg import CameraInfo, Image, LaserScan, PointCloud2, PointField
from std_msgs.msg import Header
from tf2_msgs.msg import TFMessage

from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.live.health import Health
from amodal_recon.nodes.base import LATCHED, AmodalNode
from amodal_recon.simulation.devices import DepthCamera, Lidar
from amodal_recon.simulation.rooms import make_flat
from amodal_recon.simulation.tours import Patrol

PERIOD_S = 0.1
CAMERA, LASER, LIDAR = DepthCamera(), Lidar(beams=1, columns=720), Lidar()
CAMERA_MOUNT = poses.from_angles((0.1, 0, 1.0), pitch=0.25)
MOUNTS = {
    "base_link": np.eye(4),
    "camera_optical_frame": CAMERA_MOUNT @ poses.BODY_FROM_OPTICAL,
    "laser": poses.from_angles((0, 0, 0.22)),
    "lidar": poses.from_angles((0, 0, 0.8)),
}


def _link(parent: Header, child: str, pose: Array) -> TransformStamped:
    link, row = TransformStamped(header=parent, child_frame_id=child), poses.to_rows(pose).tolist()
    at, turn = link.transform.translation, link.transform.rotation
    at.x, at.y, at.z, turn.x, turn.y, turn.z, turn.w = row
    return link


class SimulatedRobotNode(AmodalNode):
    def __init__(self) -> None:
        super().__init__("simulated_robot")
        self._rng, self._due_s, self._sent = np.random.default_rng(self.settings.seed), 0.0, 0
        self._scope = self.get_namespace().rpartition("/")[0]
        self._outputs: dict[str, Any] = {}
        self._tf = self.create_publisher(TFMessage, f"{self._scope}/tf", 100)
        self._tf_static = self.create_publisher(TFMessage, f"{self._scope}/tf_static", LATCHED)

    def prepare(self) -> None:
        self._flat = make_flat(self.settings.seed, ("lounge", "kitchen"))
        self._patrol = Patrol(self._flat, self.settings.speed)
        LASER.look(self._flat.scene, np.eye(4), self._rng)  # compiles the ray caster
        CAMERA.look(self._flat.scene, np.eye(4), self._rng)
        links = [_link(Header(frame_id="base_footprint"), *mount) for mount in MOUNTS.items()]
        links.append(_link(Header(frame_id="map"), "odom", np.eye(4)))
        self._tf_static.publish(TFMessage(transforms=links))
        self._started_s = time.monotonic()

    def step(self) -> None:
        time.sleep(max(self._due_s - time.monotonic(), 0))
        self._due_s, self._now = time.monotonic() + PERIOD_S, self.get_clock().now()
        base = self._patrol.at(time.monotonic() - self._started_s)
        self._tf.publish(
            TFMessage(transforms=[_link(self._header("odom"), "base_footprint", base)])
        )
        for sensor in self.settings.sensors.split("+"):
            getattr(self, f"_send_{sensor}")(base)
        self._sent += 1

    def health(self) -> Health:
        return Health(
            f"Driving with a {self.settings.sensors}.", values={"frames": str(self._sent)}
        )

    def _header(self, frame: str) -> Header:
        return Header(stamp=self._now.to_msg(), frame_id=frame)

    def _send(self, topic: str, message: object) -> None:
        if topic not in self._outputs:
            self._outputs[topic] = self.create_publisher(type(message), f"{self._scope}/{topic}", 5)
        self._outputs[topic].publish(message)

    def _send_camera(self, base: Array) -> None:
        frame, camera = CAMERA.look(self._flat.scene, base @ CAMERA_MOUNT, self._rng), CAMERA.camera
        assert frame.colour
        common = {"header": self._header("camera_optical_frame")}
        common |= {"width": camera.width, "height": camera.height}
        info = CameraInfo(**common, distortion_model="plumb_bob", k=camera.matrix.ravel().tolist())
        for name, encoding, pixels in (
            ("depth", "16UC1", frame.depth),
            ("color", "rgb8", frame.colour.rgb),
        ):
            image = Image(**common, encoding=encoding, step=pixels.strides[0])
            image.data = array("B", pixels.tobytes())
            self._send(f"camera/{name}/camera_info", info)
            self._send(f"camera/{name}/image_raw", image)

    def _send_laser(self, base: Array) -> None:
        points = LASER.look(self._flat.scene, base @ MOUNTS["laser"], self._rng).points
        scan = LaserScan(header=self._header("laser"), range_min=0.1, range_max=12.0)
        scan.angle_min, scan.angle_increment = -np.pi, 2 * np.pi / len(points)
        scan.angle_max, scan.scan_time = np.pi - scan.angle_increment, PERIOD_S
        scan.ranges.frombytes(np.linalg.norm(points, axis=1).tobytes())
        self._send("scan", scan)

    def _send_lidar(self, base: Array) -> None:
        points = LIDAR.look(self._flat.scene, base @ MOUNTS["lidar"], self._rng).points
        cloud = PointCloud2(header=self._header("lidar"), height=1, width=len(points))
        cloud.fields = [
            PointField(name=name, offset=4 * i, datatype=PointField.FLOAT32, count=1)
            for i, name in enumerate("xyz")
        ]
        cloud.point_step, cloud.row_step = 12, points.nbytes
        cloud.data = array("B", points.tobytes())
        self._send("points", cloud)

"""Posed measurements: what every source gives and the map takes. The world has z up."""

from dataclasses import dataclass, field

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array

NO_RETURN = 65534  # a depth pixel that saw nothing within any range
SWEEP_POSES = 128  # leaves under a milliradian of a fast turn


@dataclass
class ColourView:
    rgb: Array  # (height, width, 3) uint8, undistorted
    camera: Camera
    pose: Array  # world from optical frame


@dataclass(kw_only=True)
class _Posed:
    stamp_s: float
    pose: Array  # world from sensor; a camera has optical axes
    sensor: str = "sensor"  # its topic, or another name
    colour: ColourView | None = None
    base: Array | None = None  # world from the robot's base, where known
    base_on_ground: bool = False  # true of base_footprint, but base_link may be anywhere
    arrived_s: float = 0.0  # when its message came, by the receiver's clock

    def __post_init__(self) -> None:
        if np.shape(self.pose) != (4, 4) or not abs(np.linalg.det(self.pose) - 1) < 0.05:
            raise InputError("A pose must be a finite, rigid 4 x 4 matrix.")


@dataclass(kw_only=True)
class DepthFrame(_Posed):
    depth: Array  # (height, width) uint16 along the optical axis; 0 and 65535 hold no evidence
    metres_per_unit: float
    camera: Camera

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.depth.dtype != np.uint16 or self.depth.shape != self.camera.shape:
            raise InputError("Depth must be uint16, of the camera's height and width.")

    def points_m(self, furthest_m: float, every: int = 1) -> Array:
        """(N, 3) in the camera's frame, from every so many rows and columns."""
        depth = self.depth[::every, ::every]
        depth_m = depth * self.metres_per_unit
        v, u = np.nonzero((depth > 0) & (depth < NO_RETURN) & (depth_m < furthest_m))
        fx, fy, cx, cy = self.camera.intrinsics
        z = depth_m[v, u]
        return np.c_[(every * u - cx) / fx * z, (every * v - cy) / fy * z, z]


@dataclass(kw_only=True)
class ColourFrame(_Posed):
    """From a camera without depth. It observes nothing, but a completer may fit surface to it."""

    colour: ColourView = field()


@dataclass
class Sweep:
    """The sensor's motion during a scan."""

    poses: Array  # (K <= 256, 4, 4) world from sensor
    index: Array  # (N,) uint8: the pose of each point


@dataclass(kw_only=True)
class ScanFrame(_Posed):
    points: Array  # (N, 3) float32 metres in the sensor's frame; non-finite ones are ignored
    sweep: Sweep | None = None
    rgb: Array | None = None  # (N, 3) uint8, used in place of `colour`
    planar: bool = False  # a 2D laser
    from_camera: bool = False  # the cloud of a depth camera, which has its short range
    reach_m: float = float("inf")  # points further away only clear space, up to here

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.points.ndim != 2 or self.points.shape[1] != 3:
            raise InputError(f"Points must have the shape (N, 3), not {self.points.shape}.")

    @property
    def is_3d_lidar(self) -> bool:
        return not (self.planar or self.from_camera)


@dataclass
class Jump:
    """The estimate of the robot's pose jumped: what was fused so far has to follow."""

    stamp_s: float
    new_from_old: Array
    robot: Array  # (3,) position under the old estimate
    new_frame: bool  # the world frame itself changed, so nothing of this is drift


Frame = DepthFrame | ScanFrame | ColourFrame

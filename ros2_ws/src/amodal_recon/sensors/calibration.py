"""Camera calibration from CameraInfo or ROS YAML, and undistortion."""

from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from amodal_recon.errors import InputError
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.sensors.headers import Message
from amodal_recon.sensors.images import check_size
from amodal_recon.yaml_files import read_yaml

FISHEYE_MODELS = ("equidistant", "fisheye", "kannala brandt4")


@dataclass(frozen=True)
class Calibration:
    camera: Camera
    distortion: tuple[float, ...] = ()
    fisheye: bool = False

    def rectify(self, image: Array, is_depth: bool) -> tuple[Array, Camera]:
        """The undistorted image, and the camera at its size."""
        (height, width), own = image.shape[:2], self.camera
        if abs(width * own.height / (height * own.width) - 1) > 0.025:
            raise InputError(
                f"the image is {width} x {height} but its calibration is for {own.width} x "
                f"{own.height}, another shape: give the right one with --camera."
            )
        camera = own.resized(width, height)
        if self.distortion:
            # Blending depths across an edge would invent surface.
            interpolation = cv2.INTER_NEAREST if is_depth else cv2.INTER_LINEAR
            image = cv2.remap(image, *_maps(replace(self, camera=camera)), interpolation)
        return image, camera


@lru_cache(maxsize=16)
def _maps(calibration: Calibration) -> tuple[Array, Array]:
    camera, library = calibration.camera, cv2.fisheye if calibration.fisheye else cv2
    coefficients = np.array([*calibration.distortion, *[0.0] * 14])
    coefficients = coefficients[: 4 if calibration.fisheye else 14]
    size = camera.width, camera.height
    return library.initUndistortRectifyMap(
        camera.matrix, coefficients, np.eye(3), camera.matrix, size, cv2.CV_32FC1
    )


def _checked(width: int, height: int, matrix: Any, distortion: Any, model: str) -> Calibration:
    (fx, _, cx), (_, fy, cy) = np.reshape(np.array(matrix, float), (3, -1))[:2, :3].tolist()
    coefficients = tuple(float(value) for value in distortion)
    sound = 0.05 * width < fx < 100 * width and 0.05 * height < fy < 100 * height
    if not (sound and -width < cx < 2 * width and -height < cy < 2 * height):
        raise InputError("the calibration is zeroed or absurd: give a real one with --camera.")
    check_size(width, height)
    if not np.isfinite(coefficients).all():
        raise InputError("the distortion is not finite: give a real calibration with --camera.")
    fisheye = model.lower() in FISHEYE_MODELS and bool(coefficients)
    camera = Camera(width, height, fx, fy, cx, cy)
    return Calibration(camera, coefficients if fisheye or any(coefficients) else (), fisheye)


def from_camera_info(info: Message, rectified: bool) -> Calibration:
    """P describes rectified images; K and D describe raw ones."""
    k, d, p = (getattr(info, name, None) for name in ("kdp" if hasattr(info, "k") else "KDP"))
    assert p is not None
    matrix, distortion = (p if p[0] else k, ()) if rectified else (k, d)
    calibration = _checked(info.width, info.height, matrix, distortion, info.distortion_model)
    camera, roi = calibration.camera, info.roi
    if roi.width and roi.height:
        cx, cy = camera.cx - roi.x_offset, camera.cy - roi.y_offset
        camera = Camera(roi.width, roi.height, camera.fx, camera.fy, cx, cy)
    return replace(calibration, camera=camera)


def read_calibration(path: Path) -> Calibration:
    values = read_yaml(path)
    try:
        return _checked(
            int(values["image_width"]),
            int(values["image_height"]),
            values["camera_matrix"]["data"],
            values.get("distortion_coefficients", {}).get("data", ()),
            str(values.get("distortion_model")),
        )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
        raise InputError(
            f"{path} is not ROS calibration YAML: it needs image_width, image_height, and a "
            "camera_matrix with nine numbers under data."
        ) from None


def write_calibration(camera: Camera, path: Path) -> None:
    matrices = {
        "camera_matrix": camera.matrix,
        "distortion_coefficients": np.zeros((1, 5)),
        "rectification_matrix": np.eye(3),
        "projection_matrix": np.c_[camera.matrix, np.zeros(3)],
    }
    values: dict[str, Any] = {"image_width": camera.width, "image_height": camera.height}
    values |= {"camera_name": "camera", "distortion_model": "plumb_bob"}
    for name, matrix in matrices.items():
        values[name] = {
            "rows": len(matrix),
            "cols": matrix.shape[1],
            "data": matrix.ravel().tolist(),
        }
    path.write_text(yaml.safe_dump(values, sort_keys=False, default_flow_style=None))

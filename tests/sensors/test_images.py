import struct

import cv2
import numpy as np
import pytest

import messages as m
from amodal_recon.api import InputError, Settings, open_recording
from amodal_recon.geometry.cameras import Camera
from amodal_recon.sensors.calibration import from_camera_info
from amodal_recon.sensors.frames import NO_RETURN
from amodal_recon.sensors.images import as_depth, decode_colour, decode_depth
from messages import png, rvl

RNG = np.random.default_rng(0)
DEPTH = (RNG.integers(1, 65535, (12, 16)) * (RNG.random((12, 16)) < 0.7)).astype("u2")
CAMERA = Camera(320, 240, 260, 262, 158, 121)


DEPTH_MESSAGES = {
    "raw": m.image(DEPTH, "16UC1"),
    "padded": m.image(DEPTH, "mono16", padding=7),
    "big-endian": m.image(DEPTH.astype(">u2"), "16UC1"),
    "png": m.compressed(png(DEPTH), "16UC1; png compressed "),
    "unnamed codec": m.compressed(bytes(12) + png(DEPTH), "16UC1; compressedDepth"),
    "no transport named": m.compressed(bytes(12) + png(DEPTH), "16UC1"),
    "rvl": m.compressed(bytes(12) + rvl(DEPTH), "16UC1; compressedDepth rvl"),
}


@pytest.mark.parametrize("name", DEPTH_MESSAGES)
def test_depth_in_every_form(name):
    depth, unit = as_depth(decode_depth(DEPTH_MESSAGES[name]), None, False)
    assert unit == 0.001 and np.array_equal(depth, DEPTH)


def test_float_depth_is_metres_and_only_finite_values_count():
    message = m.image(np.array([[1.2344, np.nan, -np.inf, np.inf, 0, -1, 99]], "f4"), "32FC1")
    for clear, infinite in ((False, 0), (True, NO_RETURN)):
        depth = as_depth(decode_depth(message), None, clear)[0]
        assert depth.tolist() == [[1234, 0, 0, infinite, 0, 0, NO_RETURN]]


def test_compressed_float_depth_is_inverse_depth():
    data = struct.pack("<iff", 0, 10100, -1009) + png(np.array([[0, 4041]], "u2"))
    values = decode_depth(m.compressed(data, "32FC1; compressedDepth png"))
    assert as_depth(values, None, False)[0].tolist() == [[0, 2000]]


def test_real_compressed_depth_equals_raw(data):
    with open_recording(data / "bags/spot", Settings()) as recording:
        images = [decode_depth(t.first) for t in recording.survey.topics if "depth" in t.name]
    assert len(images) == 3 and all(np.array_equal(image, images[0]) for image in images)


def solid(*channels, kind="u1"):
    return np.tile(np.array(channels, kind), (8, 8, 1))


@pytest.mark.parametrize(
    "message",
    [
        m.image(solid(200, 100, 50), "rgb8", padding=5),
        m.image(solid(50, 100, 200), "bgr8"),
        m.image(solid(50, 100, 200, 255), "bgra8"),
        m.image(solid(51200, 25600, 12800, kind="u2"), "rgb16"),
        m.image(np.tile(np.array([[200, 100], [100, 50]], "u1"), (4, 4)), "bayer_rggb8"),
        m.image(np.tile(np.array([[100, 50], [200, 100]], "u1"), (4, 4)), "bayer_gbrg8"),
        m.image(np.tile(np.array([[91, 123], [175, 123]], "u1"), (8, 4, 1)), "yuv422"),
        m.image(np.tile(np.array([[123, 91], [123, 175]], "u1"), (8, 4, 1)), "yuv422_yuy2"),
        m.image(np.array([[123] * 8] * 8 + [[91, 175] * 4] * 4, "u1"), "nv12", height=8),
        m.compressed(cv2.imencode(".jpg", solid(50, 100, 200))[1], "rgb8; jpeg compressed bgr8"),
        m.compressed(cv2.imencode(".jpg", solid(200, 100, 50))[1], "rgb8; jpeg compressed rgb8"),
    ],
    ids=lambda message: getattr(message, "encoding", "jpeg"),
)
def test_colour_in_every_form(message):
    np.testing.assert_allclose(decode_colour(message)[4, 4], (200, 100, 50), atol=3)


def test_calibration_is_rescaled_or_refused():
    calibration = from_camera_info(m.camera_info(CAMERA), rectified=False)
    assert calibration.rectify(np.zeros((120, 160), "u2"), True)[1] == CAMERA.resized(160, 120)
    with pytest.raises(InputError, match="another shape"):
        calibration.rectify(np.zeros((180, 320), "u2"), True)
    with pytest.raises(InputError, match="zeroed"):
        from_camera_info(m.camera_info(Camera(320, 240, 0, 0, 0, 0)), rectified=False)


@pytest.mark.parametrize("model", ["plumb_bob", "equidistant"])
def test_raw_images_are_undistorted(model):
    distortion, point = np.array([-0.25, 0.05, 0.001, 0.002]), np.array([[[0.45, -0.3, 1]]])
    project = (cv2.fisheye if model == "equidistant" else cv2).projectPoints
    u, v = np.rint(project(point, np.zeros(3), np.zeros(3), CAMERA.matrix, distortion)[0].ravel())
    image = np.zeros((240, 320), "u2")
    image[int(v) - 1 : int(v) + 2, int(u) - 1 : int(u) + 2] = 1000
    info = m.camera_info(CAMERA, distortion=distortion, model=model)
    straight = from_camera_info(info, rectified=False).rectify(image, True)[0]
    assert np.unique(straight).tolist() == [0, 1000]
    np.testing.assert_allclose(CAMERA.rays()[straight > 0].mean(axis=0), point[0, 0], atol=0.004)
    assert from_camera_info(info, rectified=True).rectify(image, True)[0] is image

"""Image and CompressedImage messages, and image files, as depth or colour arrays."""

import struct
from io import BytesIO

import cv2
import numpy as np
from PIL import Image

from amodal_recon.errors import InputError
from amodal_recon.jit import Array
from amodal_recon.sensors.frames import NO_RETURN
from amodal_recon.sensors.headers import Message
from amodal_recon.sensors.rvl import decode_rvl

MAX_SIDE = 8192  # pixels
DEPTH_TYPES = {"16uc1": "u2", "mono16": "u2", "32fc1": "f4"}
_PNG = b"\x89PNG\r\n\x1a\n"
_FORMATS = "PNG", "JPEG", "PPM", "BMP", "TIFF", "WEBP"
_DAMAGED = "the image is damaged, or is not a PNG, JPEG or TIFF."
# Channels, and OpenCV's conversion. It names a Bayer pattern by its second row and column.
_COLOURS: dict[str, tuple[int, int | None]] = {
    "rgb": (3, None),
    "bgr": (3, cv2.COLOR_BGR2RGB),
    "8uc3": (3, cv2.COLOR_BGR2RGB),
    "rgba": (4, cv2.COLOR_RGBA2RGB),
    "bgra": (4, cv2.COLOR_BGRA2RGB),
    "8uc4": (4, cv2.COLOR_BGRA2RGB),
    "mono": (1, cv2.COLOR_GRAY2RGB),
    "8uc1": (1, cv2.COLOR_GRAY2RGB),
    "bayer_rggb": (1, cv2.COLOR_BayerBG2RGB),
    "bayer_bggr": (1, cv2.COLOR_BayerRG2RGB),
    "bayer_gbrg": (1, cv2.COLOR_BayerGR2RGB),
    "bayer_grbg": (1, cv2.COLOR_BayerGB2RGB),
    "yuv422": (2, cv2.COLOR_YUV2RGB_UYVY),
    "uyvy": (2, cv2.COLOR_YUV2RGB_UYVY),
    "yuv422_yuy2": (2, cv2.COLOR_YUV2RGB_YUY2),
    "yuyv": (2, cv2.COLOR_YUV2RGB_YUY2),
    "nv12": (1, cv2.COLOR_YUV2RGB_NV12),
    "nv21": (1, cv2.COLOR_YUV2RGB_NV21),
}


def encoding_of(message: Message) -> str:
    """In lower case; for a compressed image, the encoding that it had before."""
    return (
        (message.format if hasattr(message, "format") else message.encoding).lower().split(";")[0]
    )


def is_colour(message: Message) -> bool:
    """Whether its encoding rules out depth."""
    return any(word in encoding_of(message) for word in ("rgb", "bgr", "yu", "bayer", "jpeg"))


def check_size(width: int, height: int) -> None:
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise InputError(f"the image is {width} x {height}; sides must be 1 to {MAX_SIDE} pixels.")


def _pixels(message: Message, kind: str, channels: int, rows: int) -> Array:
    check_size(message.width, message.height)
    dtype = np.dtype(kind).newbyteorder(">" if message.is_bigendian else "<")
    data, packed = np.frombuffer(message.data, np.uint8), message.width * channels * dtype.itemsize
    step = message.step if packed <= message.step <= len(data) // rows else packed
    if len(data) < step * rows or (step != message.step and len(data) != step * rows):
        raise InputError("the image's data does not fit its size and encoding.")
    strides = step, channels * dtype.itemsize, dtype.itemsize
    pixels = np.ndarray((rows, message.width, channels), dtype, data, 0, strides)
    return np.array(pixels[..., 0] if channels == 1 else pixels, kind)


def decompress(data: Array, flags: int = cv2.IMREAD_UNCHANGED) -> Array:
    """The image in a file's bytes. OpenCV cannot tell the size before it has made room for it."""
    try:
        size = Image.open(BytesIO(data.data), formats=_FORMATS).size
    except Image.DecompressionBombError:
        raise InputError(f"the image is over {MAX_SIDE} pixels a side.") from None
    except (OSError, ValueError):
        raise InputError(_DAMAGED) from None
    check_size(*size)
    if data[:8].tobytes() == _PNG and b"IEND" not in data[-64:].tobytes():
        raise InputError("the image is cut short.")
    try:
        image = cv2.imdecode(data, flags | cv2.IMREAD_IGNORE_ORIENTATION)
    except cv2.error:
        image = None
    if image is None:
        raise InputError(_DAMAGED)
    return image


def decompress_colour(data: Array) -> Array:
    return cv2.cvtColor(decompress(data, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


def decode_colour(message: Message) -> Array:
    """(height, width, 3) uint8 RGB."""
    encoding = encoding_of(message)
    family = encoding.removesuffix("16").removesuffix("8")
    if hasattr(message, "format"):
        data = np.frombuffer(message.data, np.uint8)
        if "compressed rgb" in message.format.lower():  # its encoder took red for blue
            return decompress(data, cv2.IMREAD_COLOR)
        if not family.startswith("bayer"):
            return decompress_colour(data)
        pixels = decompress(data, cv2.IMREAD_GRAYSCALE)
    if family not in _COLOURS:
        raise InputError(f"the colour encoding {encoding!r} is not supported.")
    channels, conversion = _COLOURS[family]
    if not hasattr(message, "format"):
        rows = message.height * 3 // 2 if family.startswith("nv") else message.height
        deep = encoding.endswith("16")
        pixels = _pixels(message, "u2" if deep else "u1", channels, rows)
        pixels = (pixels >> 8).astype(np.uint8) if deep else pixels
    try:
        return pixels if conversion is None else cv2.cvtColor(pixels, conversion)
    except cv2.error:
        raise InputError(f"the image's size is not possible in {encoding}.") from None


def decode_depth(message: Message) -> Array:
    """Readings as sent: uint16, or float32."""
    encoding = encoding_of(message)
    if not hasattr(message, "format"):
        if encoding not in DEPTH_TYPES:
            raise InputError(f"{encoding!r} is not a depth encoding (16UC1, mono16 or 32FC1).")
        return _pixels(message, DEPTH_TYPES[encoding], 1, message.height)
    data = np.frombuffer(message.data, np.uint8)
    if "compresseddepth" not in message.format.lower() and data[12:20].tobytes() != _PNG:
        return decompress(data)
    if len(data) < 20:
        raise InputError("the image is cut short.")
    a, b, width, height = struct.unpack_from("<ffII", data.data, 4)
    if "rvl" in message.format.lower():
        check_size(width, height)
        values = decode_rvl(data[20:], width, height)
    else:
        values = decompress(data[12:])
    if encoding != "32fc1":
        return values
    with np.errstate(all="ignore"):
        return np.where(values > 0, a / (values.astype(np.float32) - b), np.float32(np.nan))


def as_depth(values: Array, scale: float | None, clear_no_return: bool) -> tuple[Array, float]:
    """Readings as a DepthFrame holds them, and their metres per unit (REP 117 and 118)."""
    if values.ndim != 2 or values.dtype not in (np.uint16, np.float32):
        raise InputError("depth needs one 16-bit or float channel; lossy compression destroys it.")
    if values.dtype == np.uint16:
        return values, scale or 0.001
    with np.errstate(all="ignore"):
        millimetres = values * np.float32(1000 * (scale or 1)) + np.float32(0.5)
        usable = millimetres > 0
        if not clear_no_return:
            usable &= values != np.inf
        return np.minimum(millimetres, NO_RETURN).astype(np.uint16) * usable, 0.001

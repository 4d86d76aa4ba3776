"""A doll's-house picture of a mesh, drawn with no graphics card."""

import math

import cv2
import numpy as np

from amodal_recon.geometry import poses
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.geometry.vectors import add, along, cross, put, row, scale, sub, unit
from amodal_recon.jit import Array, kernel

PITCH_RAD = 0.9
OVERSAMPLING = 2


def render(
    mesh: Mesh, layers: list[tuple[Array, Array]], size: int, yaw: float, pitch: float = PITCH_RAD
) -> list[Array]:
    """RGB pictures from one viewpoint, one for each layer of faces and vertex colours."""
    view = (poses.from_angles((0, 0, 0), yaw, pitch) @ poses.BODY_FROM_OPTICAL)[:3, :3]
    points, pixels = mesh.vertices_m @ view, OVERSAMPLING * size
    shown = points[np.concatenate([faces[:, 0] for faces, _ in layers])]
    if len(shown):
        low, high = np.quantile(shown[:: len(shown) // 50_000 + 1], [0.001, 0.999], axis=0)
        points = (points - (low + high) / 2) * (0.94 * pixels / max(*(high - low)[:2], 0.1))
    points += pixels / 2
    pictures = []
    for faces, colours in layers:
        normals = np.zeros_like(points)
        _shade(points, faces, normals)
        light = 0.5 + 0.55 * np.abs(normals @ [-0.45, -0.6, -0.66])
        image = np.full((pixels, pixels, 3), 255, np.uint8)
        depth = np.full((pixels, pixels), np.inf, np.float32)
        _draw(points, np.minimum(colours * light[:, None], 255), faces, depth, image)
        image = _darken_hollows(image, depth)
        pictures.append(cv2.resize(image, (size, size), interpolation=cv2.INTER_AREA))
    return pictures


def _darken_hollows(image: Array, depth: Array) -> Array:
    """Shade what lies behind its surroundings, which makes outlines readable."""
    drawn = np.isfinite(depth)
    depth, width = np.where(drawn, depth, np.float32(0)), (len(depth) // 60,) * 2
    around = cv2.blur(depth, width) / (cv2.blur(drawn.astype(np.float32), width) + 1e-6)
    shade = 1 - 0.4 * np.clip((depth - around) / width[0], 0, 1) * drawn
    return (image * shade[..., None]).astype(np.uint8)


@kernel
def _shade(points: Array, faces: Array, normals: Array) -> None:
    """Vertex normals, each face's turned to the viewer, since guesses have no front."""
    for face in range(len(faces)):
        a = row(points, faces[face, 0], 0)
        b, c = row(points, faces[face, 1], 0), row(points, faces[face, 2], 0)
        normal = cross(sub(b, a), sub(c, a))
        for k in range(3):
            total = along(row(normals, faces[face, k], 0), normal, math.copysign(1, -normal[2]))
            put(normals, faces[face, k], 0, total)
    for vertex in range(len(normals)):
        put(normals, vertex, 0, unit(row(normals, vertex, 0)))


@kernel
def _draw(points: Array, colours: Array, faces: Array, depth: Array, image: Array) -> None:
    last = len(depth) - 1
    for face in range(len(faces)):
        i, j, k = faces[face, 0], faces[face, 1], faces[face, 2]
        a, b, c = row(points, i, 0), row(points, j, 0), row(points, k, 0)
        area = cross(sub(b, a), sub(c, a))[2]
        top, bottom = math.ceil(min(a[1], b[1], c[1])), math.floor(max(a[1], b[1], c[1]))
        left, right = math.ceil(min(a[0], b[0], c[0])), math.floor(max(a[0], b[0], c[0]))
        for y in range(max(top, 0), min(bottom, last) + 1):
            for x in range(max(left, 0), min(right, last) + 1):
                offset = (x - a[0], y - a[1], 0.0)
                u, v = cross(offset, sub(c, a))[2] / area, cross(sub(b, a), offset)[2] / area
                z = a[2] + u * (b[2] - a[2]) + v * (c[2] - a[2])
                if u >= 0 and v >= 0 and u + v <= 1 and z < depth[y, x]:
                    depth[y, x] = z
                    rest = add(scale(row(colours, j, 0), u), scale(row(colours, k, 0), v))
                    put(image[y], x, 0, along(rest, row(colours, i, 0), 1 - u - v))

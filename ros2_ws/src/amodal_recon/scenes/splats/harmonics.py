"""Colour that depends on the direction of view: real spherical harmonics, up to degree three."""

import math

import numpy as np

from amodal_recon.geometry.vectors import add, along, dot, scale, sub
from amodal_recon.jit import Array, Vector, inline, kernel
from amodal_recon.lanes import LANES, Lanes, greater, if_less, lanes, root
from amodal_recon.scenes.splats.projection import RUN, put_triple, triple

FLAT = math.sqrt(1 / (4 * math.pi))  # the harmonic of degree 0
# Each harmonic, in the order and with the signs of splat files: 4 pi times its squared norming
# factor, and its polynomial.
_HARMONICS = (
    (1, {"": 1}),
    (3, {"y": -1}),
    (3, {"z": 1}),
    (3, {"x": -1}),
    (15, {"xy": 1}),
    (15, {"yz": -1}),
    (5 / 4, {"zz": 2, "xx": -1, "yy": -1}),
    (15, {"xz": -1}),
    (15 / 4, {"xx": 1, "yy": -1}),
    (35 / 8, {"xxy": -3, "yyy": 1}),
    (105, {"xyz": 1}),
    (21 / 8, {"yzz": -4, "xxy": 1, "yyy": 1}),
    (7 / 4, {"zzz": 2, "xxz": -3, "yyz": -3}),
    (21 / 8, {"xzz": -4, "xxx": 1, "xyy": 1}),
    (105 / 4, {"xxz": 1, "yyz": -1}),
    (35 / 8, {"xxx": -1, "xyy": 3}),
)
_TERMS = [
    (FLAT * math.sqrt(square) * factor, [name.count(axis) for axis in "xyz"])
    for square, terms in _HARMONICS
    for name, factor in terms.items()
]
_FACTORS, _POWERS = (np.array(column) for column in zip(*_TERMS, strict=True))
_FIRST_TERM = np.cumsum([0, *(len(terms) for _, terms in _HARMONICS)])


@inline
def _power(base: Lanes, exponent: int) -> tuple[Lanes, Lanes]:
    """Its value and derivative."""
    value, slope = lanes(1), lanes(0)
    for _ in range(exponent):
        value, slope = value * base, slope * base + value
    return value, slope


@inline
def _harmonic(index: int, direction: Vector) -> tuple[Lanes, Vector]:
    value, slope = lanes(0), (lanes(0), lanes(0), lanes(0))
    for term in range(_FIRST_TERM[index], _FIRST_TERM[index + 1]):
        x, dx = _power(direction[0], _POWERS[term, 0])
        y, dy = _power(direction[1], _POWERS[term, 1])
        z, dz = _power(direction[2], _POWERS[term, 2])
        value += _FACTORS[term] * x * y * z
        slope = along(slope, (dx * y * z, x * dy * z, x * y * dz), _FACTORS[term])
    return value, slope


@inline
def _direction(means: Array, first: int, eye: Array) -> tuple[Vector, Lanes]:
    ray = sub(triple(means, first, 0), (eye[0], eye[1], eye[2]))
    shrink = 1 / root(dot(ray, ray) + 1e-20)
    return scale(ray, shrink), shrink


@kernel
def shade(weights: Array, means: Array, eye: Array, out: Array, start: int, stop: int) -> None:
    """`weights` are (N, 3 harmonics), and `out` the (N, 3) colours seen from `eye`."""
    for i in range(start * RUN, min(stop * RUN, len(out)), LANES):
        direction, rgb = _direction(means, i, eye)[0], (lanes(0.5), lanes(0.5), lanes(0.5))
        for index in range(weights.shape[1] // 3):
            rgb = along(rgb, triple(weights, i, 3 * index), _harmonic(index, direction)[0])
        put_triple(out, i, 0, (greater(rgb[0], 0), greater(rgb[1], 0), greater(rgb[2], 0)))


@kernel
def shade_back(
    weights: Array,
    means: Array,
    eye: Array,
    colours: Array,
    pulls: Array,
    of_weights: Array,
    of_rays: Array,
    start: int,
    stop: int,
) -> None:
    """`pulls` are the colours' gradients. A ray runs from the eye to a mean."""
    for i in range(start * RUN, min(stop * RUN, len(pulls)), LANES):
        (direction, shrink), rgb = _direction(means, i, eye), triple(colours, i, 0)
        red, green, blue = triple(pulls, i, 0)
        pull = if_less(0, rgb[0], red, 0), if_less(0, rgb[1], green, 0), if_less(0, rgb[2], blue, 0)
        turn = lanes(0), lanes(0), lanes(0)
        for index in range(weights.shape[1] // 3):
            value, slope = _harmonic(index, direction)
            put_triple(of_weights, i, 3 * index, scale(pull, value))
            turn = add(turn, scale(slope, dot(pull, triple(weights, i, 3 * index))))
        put_triple(of_rays, i, 0, scale(sub(turn, scale(direction, dot(turn, direction))), shrink))

"""Blends ellipses front to back, a tile at a time, and finds the gradients of that.

Each ellipse is drawn over its own box, eight pixels at once. An entry is one ellipse in one tile.
The backward pass also goes front to back: what lies behind an ellipse is the pixel's final value
less what came before, so nothing is stored between the passes but the image.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from amodal_recon.jit import Array, i64, inline, kernel, u64
from amodal_recon.lanes import (
    LANES,
    Lanes,
    if_less,
    lanes,
    lesser,
    load,
    magnitude,
    prefetch,
    ramp,
    store,
    total,
)
from amodal_recon.scenes.splats.projection import CONIC, DEPTH, NEAR, SPREAD, X, Y

FAINTEST, DENSEST, OPAQUE = 1 / 255, 0.999, 1e-4  # gsplat's limits of alpha and transmittance
WIDE, HIGH = 64, 32  # a tile
STRIDE = WIDE + LANES  # a row may be overrun
PLANE = STRIDE * HIGH + LANES
PLANES = 7  # of a tile's scratch: transmittance, then those of the pass
INDEX_BITS, DEPTH_BITS = 25, 31  # of a key, below the tile's column
MAX_SPLATS, MAX_SIDE = 1 << INDEX_BITS, WIDE << (64 - INDEX_BITS - DEPTH_BITS)
# Columns of an entry's gradient: the ellipse's up to DEPTH, then these.
RGB, OPACITY, COLUMNS = 6, 9, 10
_FADE = tuple(
    np.polynomial.Chebyshev.interpolate(lambda x: np.exp(-x / 8), 5, (0, 6))
    .convert(kind=np.polynomial.Polynomial)
    .coef.astype(np.float32)
)


class Layers(NamedTuple):
    """What is drawn."""

    ellipses: Array  # (N, 8) as `projection` has them
    opacities: Array  # (N,)
    colours: Array  # (N, 3)
    boxes: Array  # (N, 4) int16 left, right, top, bottom, ends excluded; all 0 for one unseen
    firsts: Array  # (N,) int64: each one's first entry


@kernel
def bound(layers: Layers, width: int, height: int, start: int, stop: int) -> None:
    ellipses, boxes = layers.ellipses, layers.boxes
    for i in range(start, stop):
        reach = math.sqrt(2 * math.log(layers.opacities[i] / FAINTEST))
        x, dx = ellipses[i, X], reach * ellipses[i, SPREAD]
        y, dy = ellipses[i, Y], reach * ellipses[i, SPREAD + 1]
        left, right = np.ceil(x - dx), np.floor(x + dx) + 1
        top, bottom = np.ceil(y - dy), np.floor(y + dy) + 1
        boxes[i, 0] = boxes[i, 1] = boxes[i, 2] = boxes[i, 3] = 0
        # A NaN fails these too.
        if ellipses[i, DEPTH] >= NEAR and 0 < right > left < width and 0 < bottom > top < height:
            boxes[i, 0], boxes[i, 1] = max(left, 0), min(right, width)
            boxes[i, 2], boxes[i, 3] = max(top, 0), min(bottom, height)


@inline
def _tiles(boxes: Array, i: int) -> tuple[int, int, int, int]:
    left, right, top, bottom = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
    return left // WIDE, (right + WIDE - 1) // WIDE, top // HIGH, (bottom + HIGH - 1) // HIGH


@kernel
def count_entries(layers: Layers, in_row: Array) -> None:
    entries = 0
    for i in range(len(layers.boxes)):
        left, right, top, bottom = _tiles(layers.boxes, i)
        layers.firsts[i] = entries
        entries += (right - left) * (bottom - top)
        for row in range(top, bottom):
            in_row[row] += right - left


@kernel
def list_entries(boxes: Array, depth_bits: Array, next_in_row: Array, keys: Array) -> None:
    """Sorted, a row's keys run tile by tile, and in each from near to far."""
    for i in range(len(boxes)):
        left, right, top, bottom = _tiles(boxes, i)
        for row in range(top, bottom):
            for column in range(left, right):
                key = (column << DEPTH_BITS | depth_bits[i, DEPTH]) << INDEX_BITS | i
                keys[next_in_row[row]] = u64(key)
                next_in_row[row] += 1


@inline
def _column_of(key: int) -> int:
    return i64(key >> u64(INDEX_BITS + DEPTH_BITS))


@inline
def _index_of(key: int) -> int:
    return i64(key & u64(MAX_SPLATS - 1))


@inline
def _expect(layers: Layers, keys: Array, entry: int) -> None:
    """In order of depth, ellipses lie all over memory."""
    i = _index_of(keys[min(entry, len(keys) - 1)])
    prefetch(layers.ellipses, i * layers.ellipses.shape[1])
    prefetch(layers.boxes, 4 * i)
    prefetch(layers.colours, 3 * i)
    prefetch(layers.opacities, i)
    prefetch(layers.firsts, i)


@inline
def _in_tile(layers: Layers, i: int, x0: int, y0: int) -> Any:
    """The box and the centre, from the tile's corner."""
    box, ellipses = layers.boxes, layers.ellipses
    return (
        (max(box[i, 0] - x0, 0), min(box[i, 1] - x0, WIDE)),
        (max(box[i, 2] - y0, 0), min(box[i, 3] - y0, HIGH)),
        (lanes(ellipses[i, X]) - x0, lanes(ellipses[i, Y]) - y0),
        (lanes(ellipses[i, CONIC]), lanes(ellipses[i, CONIC + 1]), lanes(ellipses[i, CONIC + 2])),
    )


@inline
def _shades(layers: Layers, i: int) -> Any:
    rgb = lanes(layers.colours[i, 0]), lanes(layers.colours[i, 1]), lanes(layers.colours[i, 2])
    return rgb[0], rgb[1], rgb[2], lanes(layers.ellipses[i, DEPTH])


@inline
def _blend(tile: Array, at: int, conic: Any, dx: Lanes, dy: Lanes, opacity: Lanes) -> Any:
    """Dim eight pixels. Returns alpha, and its weight in each. A finished pixel turns negative."""
    power = lesser(0.5 * conic[0] * dx * dx + dy * (conic[1] * dx + 0.5 * conic[2] * dy), 6)
    c, square = _FADE, power * power
    fade = c[0] + c[1] * power + square * (c[2] + c[3] * power + square * (c[4] + c[5] * power))
    fade *= fade
    fade *= fade
    alpha = lesser(opacity * fade * fade, DENSEST)
    alpha = if_less(alpha, FAINTEST, 0, alpha)
    before = load(tile, at)
    weight = alpha * before
    after = before - weight
    store(tile, at, if_less(OPAQUE, after, after, 0 - magnitude(before)))
    return alpha, if_less(OPAQUE, after, weight, 0)


@kernel
def draw_row(layers: Layers, keys: Array, row: int, tile: Array, image: Array) -> None:
    """Into `image` (5, height, width): red, green, blue, depth times alpha, and alpha."""
    entry, y0 = 0, row * HIGH
    for x0 in range(0, image.shape[2], WIDE):
        for at in range(0, 5 * PLANE, LANES):
            store(tile, at, lanes(at < PLANE))
        while entry < len(keys) and _column_of(keys[entry]) == x0 // WIDE:
            i, entry = _index_of(keys[entry]), entry + 1
            _expect(layers, keys, entry + 2)
            xs, ys, centre, conic = _in_tile(layers, i, x0, y0)
            shades, opacity = _shades(layers, i), lanes(layers.opacities[i])
            for x in range(xs[0], xs[1], LANES):
                dx, dy = ramp(x) - centre[0], ys[0] - centre[1]
                for y in range(ys[0], ys[1]):
                    at = y * STRIDE + x
                    weight = _blend(tile, at, conic, dx, dy, opacity)[1]
                    for plane in range(4):
                        at += PLANE
                        store(tile, at, load(tile, at) + weight * shades[plane])
                    dy += 1
        for y in range(min(HIGH, image.shape[1] - y0)):
            for plane in range(5):
                at, line = (plane + 1) % 5 * PLANE + y * STRIDE, image[plane, y0 + y, x0:]
                for x in range(min(WIDE, len(line))):
                    value = tile[u64(at + x)]
                    line[x] = value if plane < 4 else 1 - abs(value)


@inline
def _begin_back(tile: Array, image: Array, pulls: Array, x0: int, y0: int) -> None:
    """Planes 1 to 5 get the image's gradients, and plane 6 their product with all still to come."""
    for at in range(0, 7 * PLANE, LANES):
        store(tile, at, lanes(at < PLANE))
    for y in range(min(HIGH, image.shape[1] - y0)):
        behind = tile[6 * PLANE + y * STRIDE :]
        for plane in range(5):
            copy = tile[(plane + 1) * PLANE + y * STRIDE :]
            line, values = pulls[plane, y0 + y, x0:], image[plane, y0 + y, x0:]
            for x in range(min(WIDE, len(line))):
                copy[x] = line[x]
                behind[x] += line[x] * values[x]


@kernel
def draw_row_back(
    layers: Layers, keys: Array, row: int, tile: Array, image: Array, pulls: Array, out: Array
) -> None:
    """From the image's gradients `pulls`, to a row of `out` for each entry."""
    entry, y0, zero = 0, row * HIGH, lanes(0)
    for x0 in range(0, image.shape[2], WIDE):
        _begin_back(tile, image, pulls, x0, y0)
        while entry < len(keys) and _column_of(keys[entry]) == x0 // WIDE:
            i, entry = _index_of(keys[entry]), entry + 1
            _expect(layers, keys, entry + 2)
            xs, ys, centre, conic = _in_tile(layers, i, x0, y0)
            shades, opacity = _shades(layers, i), lanes(layers.opacities[i])
            left, right, top, _ = _tiles(layers.boxes, i)
            slot = u64(layers.firsts[i] + (row - top) * (right - left) + x0 // WIDE - left)
            prefetch(out, i64(slot) * COLUMNS)
            red = green = blue = depth = mass = by_x = by_y = by_xx = by_xy = by_yy = zero
            for x in range(xs[0], xs[1], LANES):
                dx, dy, own, own_y = ramp(x) - centre[0], ys[0] - centre[1], zero, zero
                for y in range(ys[0], ys[1]):
                    at = y * STRIDE + x
                    alpha, weight = _blend(tile, at, conic, dx, dy, opacity)
                    r, g = load(tile, at + PLANE), load(tile, at + 2 * PLANE)
                    b, d = load(tile, at + 3 * PLANE), load(tile, at + 4 * PLANE)
                    red, green = red + weight * r, green + weight * g
                    blue, depth = blue + weight * b, depth + weight * d
                    worth = r * shades[0] + g * shades[1] + b * shades[2] + d * shades[3]
                    worth = weight * (worth + load(tile, at + 5 * PLANE))
                    behind = load(tile, at + 6 * PLANE) - worth
                    store(tile, at + 6 * PLANE, behind)
                    pull = if_less(0, weight, worth - behind * alpha / (1 - alpha), 0)
                    pull = if_less(alpha, DENSEST, pull, 0)  # the gradient of log alpha
                    own, own_y, by_yy = own + pull, own_y + pull * dy, by_yy + pull * dy * dy
                    dy += 1
                mass, by_x, by_xx = mass + own, by_x + own * dx, by_xx + own * dx * dx
                by_y, by_xy = by_y + own_y, by_xy + own_y * dx
            for column, value in enumerate(
                (by_x, by_y, by_xx, by_xy, by_yy, depth, red, green, blue, mass)
            ):
                out[slot, column] = total(value)


@kernel
def sum_entries(
    layers: Layers,
    entries: Array,
    of_ellipses: Array,
    of_opacities: Array,
    of_colours: Array,
    start: int,
    stop: int,
) -> None:
    """Turns the moments of each ellipse's entries into its gradients."""
    for i in range(start, stop):
        first, out = layers.firsts[i], of_ellipses[i]
        last = layers.firsts[i + 1] if i + 1 < len(layers.firsts) else len(entries)
        if first == last:
            for column in range(DEPTH + 1):
                out[column] = 0
            of_opacities[i] = of_colours[i, 0] = of_colours[i, 1] = of_colours[i, 2] = 0
            continue
        sums, ellipse = entries[first], layers.ellipses[i]
        for entry in range(first + 1, last):
            for column in range(COLUMNS):
                sums[column] += entries[entry, column]
        a, b, c = ellipse[CONIC], ellipse[CONIC + 1], ellipse[CONIC + 2]
        xx, xy, yy = sums[CONIC], sums[CONIC + 1], sums[CONIC + 2]
        out[X], out[Y] = a * sums[X] + b * sums[Y], b * sums[X] + c * sums[Y]
        out[CONIC] = 0.5 * (a * a * xx + b * b * yy) + a * b * xy
        out[CONIC + 1] = a * b * xx + (a * c + b * b) * xy + b * c * yy
        out[CONIC + 2] = 0.5 * (b * b * xx + c * c * yy) + b * c * xy
        out[DEPTH], of_opacities[i] = sums[DEPTH], sums[OPACITY] / layers.opacities[i]
        for channel in range(3):
            of_colours[i, channel] = sums[RGB + channel]

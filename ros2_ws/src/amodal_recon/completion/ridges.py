"""Single sheets from an unsigned field, in the manner of MeshUDF.

A surface lies where the field's slopes on either side oppose each other. That gives a point and
an unsigned normal; the mesher then settles signs edge by edge, so sheets may be open.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

from amodal_recon.geometry.vectors import add, along, dot, put, scale, unit
from amodal_recon.jit import Array, Vector, inline, kernel

LEAST_PROBABILITY = 0.1
STEEPEST = 2.0  # slope along a ridge over its bend; steeper, it is the flank of a curved sheet
SMOOTHING = 0.5  # cells; without it, the network's grain wrinkles flat surfaces


def ridges(field: Array, probability: Array) -> tuple[Array, Array, Array]:
    """Where a float32 field peaks: places in cells, normals and probabilities."""
    cells = np.argwhere(probability >= LEAST_PROBABILITY)
    found = np.empty((len(cells), 7))
    padded = np.pad(gaussian_filter(field, SMOOTHING, truncate=2.5), 1, mode="edge")
    found = found[: _climb(padded, probability, np.ascontiguousarray(cells), found)]
    return found[:, :3], found[:, 3:6], found[:, 6]


@inline
def _gradient(f: Array, i: int, j: int, k: int) -> Vector:
    rise = f[i + 1, j, k] - f[i - 1, j, k], f[i, j + 1, k] - f[i, j - 1, k]
    return scale((rise[0], rise[1], f[i, j, k + 1] - f[i, j, k - 1]), 0.5)


@inline
def _curvature(f: Array, i: int, j: int, k: int) -> tuple[Vector, Vector, Vector]:
    """The negated Hessian, by rows."""
    twice = 2.0 * f[i, j, k]
    ij = (f[i + 1, j - 1, k] + f[i - 1, j + 1, k] - f[i + 1, j + 1, k] - f[i - 1, j - 1, k]) / 4.0
    ik = (f[i + 1, j, k - 1] + f[i - 1, j, k + 1] - f[i + 1, j, k + 1] - f[i - 1, j, k - 1]) / 4.0
    jk = (f[i, j + 1, k - 1] + f[i, j - 1, k + 1] - f[i, j + 1, k + 1] - f[i, j - 1, k - 1]) / 4.0
    return (
        (twice - f[i + 1, j, k] - f[i - 1, j, k], ij, ik),
        (ij, twice - f[i, j + 1, k] - f[i, j - 1, k], jk),
        (ik, jk, twice - f[i, j, k + 1] - f[i, j, k - 1]),
    )


@inline
def _times(rows: tuple[Vector, Vector, Vector], vector: Vector) -> Vector:
    return dot(rows[0], vector), dot(rows[1], vector), dot(rows[2], vector)


@kernel
def _climb(padded: Array, probability: Array, cells: Array, out: Array) -> int:
    """Keep the cells in which the field peaks along the direction of its sharpest bend."""
    count = 0
    for n in range(len(cells)):
        i, j, k = cells[n, 0], cells[n, 1], cells[n, 2]
        rows = _curvature(padded, i + 1, j + 1, k + 1)
        sharpest = max(rows[0][0], rows[1][1], rows[2][2])
        if sharpest < 0.03:
            continue
        normal = unit(
            rows[0] if rows[0][0] == sharpest else rows[1 if rows[1][1] == sharpest else 2]
        )
        shift = max(-min(rows[0][0], rows[1][1], rows[2][2]), 0.0)
        for _ in range(6):  # power iteration, shifted so that a valley cannot win
            normal = unit(along(_times(rows, normal), normal, shift))
        bend = dot(normal, _times(rows, normal))
        slope = _gradient(padded, i + 1, j + 1, k + 1)
        across = dot(slope, normal)
        offset = scale(normal, across / bend)
        is_inside = max(abs(offset[0]), abs(offset[1]), abs(offset[2])) <= 0.62
        is_flank = dot(slope, slope) - across**2 > (STEEPEST * bend) ** 2
        if bend > 0.03 and is_inside and not is_flank:
            put(out, count, 0, add(offset, (i + 0.5, j + 0.5, k + 0.5)))
            put(out, count, 3, normal)
            out[count, 6] = probability[i, j, k]
            count += 1
    return count

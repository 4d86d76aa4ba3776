"""From Gaussians in the world to ellipses in the image, and the gradients back, eight at a time.

A lens is (width, height, fx, fy, cx, cy), with the first pixel's centre at (0, 0). A view is the
camera-from-world matrix.
"""

from typing import Any, NamedTuple

from amodal_recon.geometry.vectors import add, along, cross, dot, scale, sub
from amodal_recon.jit import Array, Vector, inline, kernel
from amodal_recon.lanes import (
    LANES,
    Lanes,
    gather,
    greater,
    if_less,
    lanes,
    lesser,
    load,
    ramp,
    root,
    scatter,
    store,
)

Lens = tuple[float, float, float, float, float, float]
NEAR, BLUR_PX2, MARGIN = 0.01, 0.3, 0.15  # gsplat's; the margin is a share of the image
# Columns of an ellipse: its centre, inverse covariance (xx, xy, yy), depth, and deviations in x
# and y. Its gradient has those of the covariance itself in place of the inverse's.
X, Y, CONIC, DEPTH, SPREAD, COLUMNS = 0, 1, 2, 5, 6, 8
RUN = 4096  # Gaussians whose share of the view's gradient is summed together


class Shapes(NamedTuple):
    means: Array  # (N, 3)
    quaternions: Array  # (N, 4) w x y z, of any length
    scales: Array  # (N, 3)


@inline
def triple(table: Array, first: int, column: int) -> Vector:
    return (
        gather(table, first, column),
        gather(table, first, column + 1),
        gather(table, first, column + 2),
    )


@inline
def put_triple(table: Array, first: int, column: int, value: Vector) -> None:
    scatter(table, first, column, value[0])
    scatter(table, first, column + 1, value[1])
    scatter(table, first, column + 2, value[2])


@inline
def _apply(rows: Any, a: Vector) -> Vector:
    return dot(rows[0], a), dot(rows[1], a), dot(rows[2], a)


@inline
def _apply_transposed(rows: Any, a: Vector) -> Vector:
    return along(along(scale(rows[0], a[0]), rows[1], a[1]), rows[2], a[2])


@inline
def _rows(view: Array) -> Any:
    return (
        (view[0, 0], view[0, 1], view[0, 2]),
        (view[1, 0], view[1, 1], view[1, 2]),
        (view[2, 0], view[2, 1], view[2, 2]),
    )


@inline
def _orientation(quaternions: Array, first: int) -> Any:
    """The three axes in the world; the unit quaternion's two parts; and one over its length."""
    w, v = gather(quaternions, first, 0), triple(quaternions, first, 1)
    shrink = 1 / root(w * w + dot(v, v))
    w, v = w * shrink, scale(v, shrink)
    (x, y, z), (x2, y2, z2) = v, add(v, v)
    axes = (
        (1 - y * y2 - z * z2, x * y2 + w * z2, x * z2 - w * y2),
        (x * y2 - w * z2, 1 - x * x2 - z * z2, y * z2 + w * x2),
        (x * z2 + w * y2, y * z2 - w * x2, 1 - x * x2 - y * y2),
    )
    return axes, w, v, shrink


@inline
def _slope(slope: Lanes, size: float, focal: float, centre: float) -> Lanes:
    """Limited, so that a Gaussian far beside the view does not smear across it."""
    low = (-MARGIN * size - centre - 0.5) / focal
    return lesser(greater(slope, low), low + (1 + 2 * MARGIN) * size / focal)


@inline
def _perspective(mean: Vector, view: Array, lens: Lens) -> Any:
    """The mean in the camera's frame, 1/z, the limited slopes, and the Jacobian's world rows."""
    (width, height, fx, fy, cx, cy), rows = lens, _rows(view)
    at = add(_apply(rows, mean), (view[0, 3], view[1, 3], view[2, 3]))
    near = 1 / greater(at[2], NEAR)
    slopes = _slope(at[0] * near, width, fx, cx), _slope(at[1] * near, height, fy, cy)
    across = scale(sub(rows[0], scale(rows[2], slopes[0])), fx * near)
    down = scale(sub(rows[1], scale(rows[2], slopes[1])), fy * near)
    return at, near, slopes, across, down


@inline
def _times(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@kernel
def project(shapes: Shapes, view: Array, lens: Lens, out: Array, start: int, stop: int) -> None:
    """For the runs from `start` to `stop`."""
    for i in range(start * RUN, min(stop * RUN, len(out)), LANES):
        at, near, _, across, down = _perspective(triple(shapes.means, i, 0), view, lens)
        axes, scales = _orientation(shapes.quaternions, i)[0], triple(shapes.scales, i, 0)
        u, v = _times(_apply(axes, across), scales), _times(_apply(axes, down), scales)
        xx, xy, yy, normal = dot(u, u) + BLUR_PX2, dot(u, v), dot(v, v) + BLUR_PX2, cross(u, v)
        # As a sum of squares, the determinant of a long, thin ellipse does not cancel.
        shrink = 1 / (dot(normal, normal) + BLUR_PX2 * (xx + yy - BLUR_PX2))
        scatter(out, i, X, lens[2] * at[0] * near + lens[4])
        scatter(out, i, Y, lens[3] * at[1] * near + lens[5])
        put_triple(out, i, CONIC, scale((yy, 0 - xy, xx), shrink))
        put_triple(out, i, DEPTH, (at[2], root(xx), root(yy)))


@kernel
def project_back(
    shapes: Shapes,
    view: Array,
    lens: Lens,
    pulls: Array,
    out: Shapes,
    of_view: Array,
    start: int,
    stop: int,
) -> None:
    """`pulls` are the ellipses' gradients. `of_view` (runs, 4, 4, LANES) is added to."""
    rows, fx, fy = _rows(view), lens[2], lens[3]
    for i in range(start * RUN, min(stop * RUN, len(pulls)), LANES):
        mean, scales = triple(shapes.means, i, 0), triple(shapes.scales, i, 0)
        at, near, slopes, across, down = _perspective(mean, view, lens)
        axes, w, vector, shrink = _orientation(shapes.quaternions, i)
        raw_u, raw_v = _apply(axes, across), _apply(axes, down)
        u, v = _times(raw_u, scales), _times(raw_v, scales)
        d_xx, d_xy, d_yy = triple(pulls, i, CONIC)
        d_u, d_v = along(scale(u, 2 * d_xx), v, d_xy), along(scale(v, 2 * d_yy), u, d_xy)
        put_triple(out.scales, i, 0, add(_times(d_u, raw_u), _times(d_v, raw_v)))

        d_across = _apply_transposed(axes, _times(d_u, scales))
        d_down = _apply_transposed(axes, _times(d_v, scales))
        torque = scale(add(cross(d_across, across), cross(d_down, down)), 2 * shrink)
        scatter(out.quaternions, i, 0, 0 - dot(torque, vector))
        put_triple(out.quaternions, i, 1, along(cross(torque, vector), torque, w))

        d_rows = scale(d_across, fx * near), scale(d_down, fy * near)
        x, y = at[0] * near, at[1] * near
        d_x = fx * gather(pulls, i, X) - _unlimited(x, slopes[0]) * dot(d_rows[0], rows[2])
        d_y = fy * gather(pulls, i, Y) - _unlimited(y, slopes[1]) * dot(d_rows[1], rows[2])
        d_size = dot(d_across, across) + dot(d_down, down)
        d_z = gather(pulls, i, DEPTH) - near * (d_x * x + d_y * y + d_size)
        d_at = d_x * near, d_y * near, d_z
        put_triple(out.means, i, 0, _apply_transposed(rows, d_at))

        d_last = sub(scale(d_rows[0], 0 - slopes[0]), scale(d_rows[1], slopes[1]))
        counts, slot = if_less(ramp(0), len(pulls) - i, 1, 0), i // RUN * 16 * LANES
        for row, d_row in enumerate((d_rows[0], d_rows[1], d_last)):
            d_turn = along(d_row, mean, d_at[row])
            for value in (d_turn[0], d_turn[1], d_turn[2], d_at[row]):
                store(of_view, slot, load(of_view, slot) + counts * value)
                slot += LANES


@inline
def _unlimited(slope: Lanes, limited: Lanes) -> Lanes:
    return if_less(slope, limited, 0, if_less(limited, slope, 0, lanes(1)))

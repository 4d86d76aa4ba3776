"""The kernels of stereo: the cost of one depth hypothesis, and semi-global matching."""

import numpy as np

from amodal_recon.jit import Array, i32, inline, kernel, u16, u64

WORST = 200  # the cost of a hopeless match, in a volume
UNSEEN, IN_THE_WAY = 0.42, 0.35  # shares of it: no other view has the point; one saw through it
FLAT = 12.0  # grey levels squared: the variance below which a window has no texture
COLOUR_LEVELS, COLOUR_SHARE = 60.0, 0.25
DEPTH_SHARE = 0.04  # by which a point must differ from another view's surface
SEEN, HIDDEN, BLOCKS = range(3)


@kernel
def look_up(
    nearness: Array,
    offset: float,
    mapping: Array,
    rgb: Array,
    other: Array,
    other_depth: Array,
    moments: Array,
    states: Array,
) -> None:
    """Compare each pixel, at the inverse depth `nearness` + `offset`, with another view.

    Images are float32 red, green, blue and grey. `moments` gets the other's grey, its square, its
    product with ours, and the difference in colour. `other_depth` is NaN where unsure.
    """
    one, m = np.float32(1), mapping
    last_x, last_y = np.float32(other.shape[1] - 1.001), np.float32(other.shape[0] - 1.001)
    for v in range(rgb.shape[0]):
        for u in range(rgb.shape[1]):
            q, fu, fv = nearness[v, u] + np.float32(offset), np.float32(u), np.float32(v)
            z = m[2, 0] * fu + m[2, 1] * fv + m[2, 2] + m[2, 3] * q
            x = (m[0, 0] * fu + m[0, 1] * fv + m[0, 2] + m[0, 3] * q) / z
            y = (m[1, 0] * fu + m[1, 1] * fv + m[1, 2] + m[1, 3] * q) / z
            if not (q > 0 and z > 0 and 0 <= x < last_x and 0 <= y < last_y):
                states[v, u], grey = HIDDEN, rgb[v, u, 3]
                moments[v, u, 0], moments[v, u, 3] = grey, 0
                moments[v, u, 1] = moments[v, u, 2] = grey * grey
                continue
            i, j = u64(i32(x)), u64(i32(y))
            a, b, right, below = x - np.float32(i), y - np.float32(j), i + u64(1), j + u64(1)
            difference = grey = np.float32(0)
            for c in range(4):
                upper = other[j, i, c] * (one - a) + other[j, right, c] * a
                lower = other[below, i, c] * (one - a) + other[below, right, c] * a
                grey = upper + (lower - upper) * b
                difference += abs(grey - rgb[v, u, c])
            moments[v, u, 0], moments[v, u, 1] = grey, grey * grey
            moments[v, u, 2], moments[v, u, 3] = grey * rgb[v, u, 3], difference
            surface = other_depth[j, i] * q
            is_hidden, blocks = z > (1 + DEPTH_SHARE) * surface, z < (1 - DEPTH_SHARE) * surface
            states[v, u] = HIDDEN * is_hidden + BLOCKS * blocks


@kernel
def add_cost(mean: Array, variance: Array, moments: Array, states: Array, tally: Array) -> None:
    """From a window's mean moments; all are flat. `tally` has rows of weighted costs, of weights,
    and of penalties. A good match weighs more, since a bad one may be an occlusion."""
    f = np.float32
    for i in range(len(mean)):
        theirs = moments[4 * i]
        common = f(2) * (moments[4 * i + 2] - mean[i] * theirs) + f(FLAT)
        likeness = common / (variance[i] + moments[4 * i + 1] - theirs * theirs + f(FLAT))
        colour = min(moments[4 * i + 3] / f(4 * COLOUR_LEVELS / 3), f(1))
        cost = (
            f(1 - COLOUR_SHARE) * min(max(f(1) - likeness, f(0)), f(1)) + f(COLOUR_SHARE) * colour
        )
        weight = f(states[i] != HIDDEN) * (f(1.15) - cost)
        tally[0, i] += weight * cost
        tally[1, i] += weight
        tally[2, i] = max(tally[2, i], f(states[i] == BLOCKS) * f(IN_THE_WAY))


@kernel
def settle(tally: Array, costs: Array) -> None:
    """Also clears the tally."""
    f = np.float32
    for i in range(len(costs)):
        cost = (tally[0, i] + f(0.01 * UNSEEN)) / (tally[1, i] + f(0.01)) + tally[2, i]
        costs[i] = i32(min(cost * f(WORST), f(255)))
        tally[0, i] = tally[1, i] = tally[2, i] = 0


@inline
def _advance(costs: Array, before: Array, after: Array, sums: Array, step: int, jump: int) -> None:
    """Paths have a guard at each end, and then their least cost."""
    count = len(costs)
    least, new_least = before[count + 2], u16(65535)
    for d in range(count):
        near = u16(min(before[d], before[d + 2]) + u16(step))
        best = min(min(before[d + 1], near), u16(least + u16(jump)))
        after[d + 1] = value = u16(u16(costs[d]) + u16(best - least))
        sums[d] += value
        new_least = min(new_least, value)
    after[count + 2] = new_least


@kernel
def aggregate(
    costs: Array, grey: Array, way: int, step: int, jump: int, paths: Array, sums: Array
) -> None:
    """Add four paths, down the image or, if `way` is -1, up it, to the (H, W, D) uint16 `sums`.

    `paths` is (2, width + 2, 4, D + 3), blank but for its guards. Jumps cost less at edges.
    """
    height, width = grey.shape
    for row in range(height):
        y, now = row if way > 0 else height - 1 - row, row & 1
        for column in range(width):
            x = column if way > 0 else width - 1 - column
            for path in range(4):
                dx, dy = (way, 0) if path == 3 else (path - 1, way)
                edge = (
                    grey[y, x]
                    - grey[min(max(y - dy, 0), height - 1), min(max(x - dx, 0), width - 1)]
                )
                eased = max(i32(jump / (1 + abs(edge) / 12)), 2 * step)
                before = paths[now if path == 3 else 1 - now, x + 1 - dx, path]
                _advance(costs[y, x], before, paths[now, x + 1, path], sums[y, x], step, eased)


@kernel
def choose(costs: Array, sums: Array, levels: Array, chosen_costs: Array) -> None:
    """The best level of each pixel, between whole ones, and its cost. All have a row a pixel."""
    for i in range(len(sums)):
        line, least = sums[i], u16(65535)
        for d in range(len(line)):
            least = min(least, line[d])
        best = 0
        while line[best] != least:
            best += 1
        levels[i], chosen_costs[i] = best, WORST
        if 0 < best < len(line) - 1:
            low, high = float(line[best - 1] - least), float(line[best + 1] - least)
            levels[i] += (low - high) / (2 * max(low + high, 1))
            chosen_costs[i] = costs[i, best]

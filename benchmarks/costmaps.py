"""Nav2's global costmap and its NavFn planner, as far as distance driven depends on them."""

import heapq
from pathlib import Path

import cv2
import numba
import numpy as np
import yaml

CONFIG = Path(__file__).resolve().parents[1] / "config/nav2_only_map.yaml"
NAV2 = yaml.safe_load(CONFIG.read_text())["global_costmap"]["global_costmap"]["ros__parameters"]
CELL_M, RADIUS_M, INFLATION = NAV2["resolution"], NAV2["robot_radius"], NAV2["inflation_layer"]
INSCRIBED = 253
NEUTRAL, FACTOR = 50, 0.8  # NavFn's price of a cell is NEUTRAL + FACTOR * cost
TOLERANCE_M = 0.5  # of its goal
STRIDE = 2.5  # cells from one point of a path to the next


def clearance_m(lethal):
    free = (~lethal).view(np.uint8)
    return CELL_M * cv2.distanceTransform(free, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)


def costs(lethal, mask):
    """The static and inflation layers, under a keepout mask of 0 to 99."""
    away_m = clearance_m(lethal)
    inflated = (INSCRIBED - 1) * np.exp(-INFLATION["cost_scaling_factor"] * (away_m - RADIUS_M))
    inflated[away_m > INFLATION["inflation_radius"]] = 0
    inflated[away_m <= RADIUS_M] = INSCRIBED
    return np.maximum(inflated, np.float32(2.54) * np.maximum(mask, 0))


def prices(cost):
    return np.where(cost >= INSCRIBED, np.float32(np.inf), NEUTRAL + FACTOR * cost)


@numba.njit(cache=True)
def potential(price, source, target):
    """Fast marching from one (y, x) cell, until another is passed."""
    height, width = price.shape
    price, found = price.ravel(), np.full(price.size, np.inf)
    done = np.zeros(price.size, np.bool_)
    done[: 2 * width] = done[-2 * width :] = done[::width] = done[width - 1 :: width] = True
    first, last = source[0] * width + source[1], target[0] * width + target[1]
    heap, found[first] = [(0.0, first)], 0
    while heap and not done[last]:
        cell = heapq.heappop(heap)[1]
        if done[cell]:
            continue
        done[cell] = True
        for near in (cell - 1, cell + 1, cell - width, cell + width):
            if done[near] or price[near] == np.inf:
                continue
            a, b = (
                min(found[near - 1], found[near + 1]),
                min(found[near - width], found[near + width]),
            )
            value = min(a, b) + price[near]
            if abs(a - b) < price[near]:
                value = (a + b + np.sqrt(2.0 * price[near] ** 2 - (a - b) ** 2)) / 2
            if value < found[near]:
                found[near] = value
                heapq.heappush(heap, (value, near))
    return found.reshape(height, width)


@numba.njit(cache=True)
def _descend(field, y, x):
    """Places in cells, down to the field's source."""
    path = [(y, x)]
    while field[round(y), round(x)] > 0 and len(path) < 5000:
        best, to = 0.0, (y, x)
        for stride in (STRIDE, 1.0, 1.5):
            for turn in range(32):
                v, u = (
                    y + stride * np.sin(turn * np.pi / 16),
                    x + stride * np.cos(turn * np.pi / 16),
                )
                i, j = round(v), round(u)
                if 0 <= i < field.shape[0] and 0 <= j < field.shape[1]:
                    apart = max(np.hypot(i - round(y), j - round(x)), 0.5)
                    fall = (field[round(y), round(x)] - field[i, j]) / apart
                    if fall > best and np.isfinite(field[round((y + v) / 2), round((x + u) / 2)]):
                        best, to = fall, (float(i), float(j))
            if best:
                break
        if not best:
            break
        y, x = to
        path.append(to)
    return np.array(path)


def plan(price, start, goal):
    """(N, 2) cells from start to goal, or to the nearest open cell in tolerance; else None."""
    reach = round(TOLERANCE_M / CELL_M)
    offsets = np.indices((2 * reach + 1,) * 2).reshape(2, -1).T - reach
    offsets = offsets[np.argsort(np.hypot(*offsets.T), kind="stable")]
    ends = goal + offsets[np.hypot(*offsets.T) <= reach]
    ends = ends[np.isfinite(price[tuple(ends.T)])]
    while len(ends):
        field = potential(price, tuple(ends[0]), tuple(start))
        if np.isfinite(field[tuple(start)]):
            return _descend(field, float(start[0]), float(start[1]))
        ends = ends[np.isinf(field[tuple(ends.T)])]
    return None

"""The TurtleBot 4 corridor against its published map, beside a plain 2D log-odds grid."""

from pathlib import Path

import cv2
import numpy as np
import yaml
from scipy.spatial import cKDTree

from amodal_recon.api import Mapper, Settings, open_recording
from amodal_recon.geometry import poses

MAP_FROM_ODOM = poses.from_angles((-0.194, -0.088, 0), 0.0109)  # as the data's README places it
CELL_M, NEAR_M = 0.05, 0.1


def published_walls(folder: Path) -> np.ndarray:
    """Occupied cells' centres, in odom."""
    description = yaml.safe_load(next(folder.glob("*.yaml")).read_text())
    image = cv2.imread(str(folder / description["image"]), cv2.IMREAD_GRAYSCALE)[::-1]
    cells = np.argwhere(image < 50)[:, ::-1] + 0.5
    points = cells * description["resolution"] + description["origin"][:2]
    return poses.transform(poses.invert(MAP_FROM_ODOM), np.c_[points, 0 * cells[:, 0]])[:, :2]


def log_odds_walls(frames, reach_m: float) -> np.ndarray:
    """With OctoMap's default weights: hit 0.85, miss -0.4, clamped to -2 and 3.5."""
    corner, odds = frames[0].pose[:2, 3] // CELL_M * CELL_M - 25, np.zeros((1000, 1000))
    for frame in frames:
        points = frame.points[np.linalg.norm(frame.points, axis=1) < reach_m]
        ends = ((poses.transform(frame.pose, points)[:, :2] - corner) // CELL_M).astype(int)
        start, marks = ((frame.pose[:2, 3] - corner) // CELL_M).astype(int), np.zeros_like(odds)
        for end in ends:
            cv2.line(marks, start.tolist(), end.tolist(), -0.4)
        marks[ends[:, 1], ends[:, 0]] = 0.85
        np.clip(odds + marks, -2, 3.5, out=odds)
    return (np.argwhere(odds > 0)[:, ::-1] + 0.5) * CELL_M + corner


def measure(data: Path) -> dict:
    walls, settings = published_walls(data / "bags/turtlebot4_corridor_map"), Settings()
    with open_recording(data / "bags/turtlebot4_corridor", settings) as recording:
        frames, mapper = list(recording.frames()), Mapper(settings)
    for frame in frames:
        mapper.add(frame)
    grids = mapper.grids()

    def judge(cells: np.ndarray) -> dict:
        return {
            "cells": len(cells),
            "right": float(np.mean(cKDTree(walls).query(cells)[0] <= NEAR_M)),
            "wall cells found": int(np.sum(cKDTree(cells).query(walls)[0] <= NEAR_M)),
        }

    path = np.array([frame.base[:2, 3] for frame in frames])
    return {
        "ours": judge(grids.centres_m(grids.map == 100)),
        "log-odds": judge(log_odds_walls(frames, 8)),
        "path free": float(np.mean(grids.at("map", path) == 0)),
    }

"""The navigation benchmark's own parts, and a short drive with completion."""

import numpy as np
import pytest

import costmaps
from amodal_recon.api import Settings, load_completer
from driving import Home, Knowledge, drive


def test_the_planner_goes_round_a_wall_by_the_shortest_way_and_not_through_it():
    price = np.ones((120, 120), np.float32)
    price[:80, 59:62] = np.inf
    start, goal = np.array([20, 20]), np.array([20, 100])
    way = costmaps.plan(price, start, goal)
    assert np.hypot(*np.diff(way, axis=0).T).sum() == pytest.approx(
        2 * np.hypot(60, 39) + 2, rel=0.03
    )
    price[:, 59:62] = np.inf
    assert costmaps.plan(price, start, goal) is None


def test_a_robot_that_plans_on_completed_grids_reaches_its_goal():
    home = Home((2, 1, 1))
    *task, shortest_m = home.task()
    knowledge = Knowledge(home, "completed", 30, load_completer(Settings()))
    trip, (grids,) = drive(knowledge, *task), knowledge.grids()
    assert trip.arrived and not trip.collisions and shortest_m < trip.length_m < 1.5 * shortest_m
    assert np.sum(grids.completed_map != grids.map) > 50

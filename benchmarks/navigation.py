"""Does completion shorten a robot's drives? Each rival's cost of unknown space is tuned first."""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from amodal_recon.api import Settings, load_completer
from amodal_recon.simulation.outings import SCORING, TUNING
from driving import Home, Knowledge, drive

RIVALS = ("map", "base cost", "extrusion")
UNKNOWN_COSTS = (1, 10, 30, 60)
TASKS_PER_HOME, TUNING_HOMES, HOMES = 3, 20, 80
COLOURS = {"truth": (70, 170, 70), "rival": (40, 110, 235), "completed": (255, 120, 60)}  # BGR


@cache
def _completer():
    return load_completer(Settings(threads=1))


def episodes(planners, seed):
    """For each task in one home: its shortest length, and each (kind, cost) planner's drive."""
    cv2.setNumThreads(0)
    home, rows = Home(seed), []
    for *task, shortest_m in filter(None, (home.task() for _ in range(TASKS_PER_HOME))):
        drives = {}
        for kind, cost in planners:
            knowledge = Knowledge(home, kind, cost, _completer() if kind == "completed" else None)
            drives[kind, cost] = drive(knowledge, *task)
        rows.append((seed, shortest_m, drives))
    return rows


def run(planners, purpose, homes):
    seeds = [(purpose, 1, number) for number in range(homes)]
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), get_context("spawn")) as pool:
        return [row for rows in pool.map(partial(episodes, planners), seeds) for row in rows]


def excess_m(rows, planner):
    return np.array([drives[planner].length_m - shortest_m for _, shortest_m, drives in rows])


def finished(rows):
    """Distances are compared where every planner arrived."""
    return [row for row in rows if all(trip.arrived for trip in row[2].values())]


def summary(rows):
    """Intervals are 95%, from drawing whole homes again."""
    common, planners = finished(rows), list(rows[0][2])
    homes = np.unique([seed[-1] for seed, *_ in common], return_inverse=True)[1]
    draws = np.random.default_rng(0).multinomial(
        homes.max() + 1, np.full(homes.max() + 1, 1 / (homes.max() + 1)), 5000
    )
    weights = draws[:, homes] / draws[:, homes].sum(axis=1, keepdims=True)

    def interval(value, drawn):
        return dict(
            zip(("mean", "low", "high"), (value, *np.quantile(drawn, (0.025, 0.975))), strict=True)
        )

    result = {
        "episodes": len(rows),
        "all arrived": len(common),
        "shortest m": np.mean([row[1] for row in common]),
    }
    for planner in planners:
        excess, trips = excess_m(common, planner), [drives[planner] for *_, drives in rows]
        result[f"{planner[0]}, unknown at {planner[1]}"] = {
            "excess m": interval(excess.mean(), weights @ excess),
            "collisions": sum(trip.collisions for trip in trips),
            "goals lost": sum(not trip.arrived for trip in trips),
        }
    best = min((p for p in planners if p[0] in RIVALS), key=lambda p: excess_m(common, p).mean())
    ours, theirs = excess_m(common, planners[-1]), excess_m(common, best)
    result[f"saved against {best[0]}"] = interval(
        1 - ours.mean() / theirs.mean(), 1 - weights @ ours / (weights @ theirs)
    )
    result["goals lost only with completion"] = sum(
        drives[best].arrived and not drives[planners[-1]].arrived for *_, drives in rows
    )
    return result, best


def picture(rows, shown, path):
    """The three drives that completion shortened most, and the three that it lengthened most."""
    rows = finished(rows)
    order, panels = (
        np.argsort(excess_m(rows, shown["completed"]) - excess_m(rows, shown["rival"])),
        [],
    )
    for seed, _, drives in (rows[i] for i in (*order[:3], *order[-3:])):
        home = Home(seed)
        zoom = 440 / max(home.lethal.shape)
        plan = cv2.resize(np.uint8(255 - 190 * home.lethal), None, None, zoom, zoom, cv2.INTER_AREA)
        panel = np.full((440, 440, 3), 255, np.uint8)
        panel[: plan.shape[0], : plan.shape[1]] = plan[..., None]
        for line, (name, planner) in enumerate(shown.items()):
            trip, colour = drives[planner], COLOURS[name]
            pixels = np.int32(zoom * home.to_cells(np.array(trip.path_m))[:, ::-1])
            cv2.polylines(panel, [pixels], False, colour, 2, cv2.LINE_AA)
            text = f"{planner[0]} {trip.length_m:.1f} m"
            cv2.putText(panel, text, (6, 16 + 17 * line), 0, 0.5, colour, 1, cv2.LINE_AA)
        cv2.circle(panel, pixels[0].tolist(), 5, (0, 0, 0), 1, cv2.LINE_AA)
        cv2.circle(panel, pixels[-1].tolist(), 5, (0, 0, 0), cv2.FILLED, cv2.LINE_AA)
        panels.append(panel)
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.vstack([np.hstack(panels[:3]), np.hstack(panels[3:])]))


def measure(path=Path("out/navigation.png")) -> dict:
    tried = finished(
        run([(kind, cost) for kind in RIVALS for cost in UNKNOWN_COSTS], TUNING, TUNING_HOMES)
    )
    tuning = {
        kind: {cost: excess_m(tried, (kind, cost)).mean() for cost in UNKNOWN_COSTS}
        for kind in RIVALS
    }
    truth, ours = ("truth", 0), ("completed", Settings().unknown_risk)
    rivals = [(kind, min(by_cost, key=by_cost.get)) for kind, by_cost in tuning.items()]
    rows = run([truth, ("perfect", ours[1]), *rivals, ours], SCORING, HOMES)
    result, best = summary(rows)
    picture(rows, {"truth": truth, "rival": best, "completed": ours}, path)
    return {"tuning, excess m": tuning, **result}

"""A robot with a forward depth camera drives to a goal in a home that it has never seen."""

from dataclasses import dataclass, field

import cv2
import numpy as np

import costmaps
from amodal_recon.api import Settings, Volume
from amodal_recon.completion.cores import REACH_M
from amodal_recon.completion.prediction import predict
from amodal_recon.geometry import poses
from amodal_recon.geometry.boxes import Box
from amodal_recon.geometry.cameras import Camera
from amodal_recon.live.live_map import Epoch
from amodal_recon.live.requests import Requests
from amodal_recon.live.settings import MapperSettings
from amodal_recon.mapping.band import OCCUPIED, UNKNOWN
from amodal_recon.mapping.fusion import fuse
from amodal_recon.mapping.grids import GridKeeper
from amodal_recon.mapping.guesses import write_guess
from amodal_recon.simulation.devices import DepthCamera
from amodal_recon.simulation.homes import make_home
from amodal_recon.simulation.shapes import Shape
from costmaps import CELL_M, RADIUS_M

CAMERA = DepthCamera(Camera.with_view(144, 84, 87), colour=False)
MOUNT = poses.from_angles((0, 0, 0.6), pitch=0.1)
STEP_M, TURN_RAD = 0.4, 0.8  # between plans
WINDOWS = 2  # completed between plans
BODY_M = RADIUS_M - 0.04  # nearer than this to a true surface is a collision
MARGIN_M = 1.6
MOST_PLANS = 400
LINTEL_M = 2.0


class Home:
    """Turned at random, since a map's axes are not the walls'. Grids are indexed (y, x)."""

    def __init__(self, seed):
        flat, self.rng = make_home(seed), np.random.default_rng([*seed, 5])
        yaw = self.rng.uniform(0, 2 * np.pi)
        self.pose = poses.from_angles((0, 0, 0), yaw)
        self.flat, self.scene = flat, Shape().place(flat.shape, yaw=yaw).scene()
        low, high = self.scene.low_m[:2] - MARGIN_M, self.scene.high_m[:2] + MARGIN_M
        self.box = Box(*(np.r_[low, high + 8 * CELL_M] // (8 * CELL_M)).astype(int).tolist())
        self.origin_m = 8 * CELL_M * np.array(self.box[:2])
        self.shape = 8 * self.box.height, 8 * self.box.width
        places_m = self.centres_m()
        gaps_m = [
            self.scene.distance_m(np.c_[places_m, np.full(len(places_m), z)], CELL_M)
            for z in np.arange(Settings().max_step + 0.03, Settings().robot_height, CELL_M)
        ]
        self.lethal = np.min(gaps_m, axis=0).reshape(self.shape) < 0.6 * CELL_M
        self.clearance_m = costmaps.clearance_m(self.lethal)

    def centres_m(self):
        return self.to_metres(np.indices(self.shape).reshape(2, -1).T)

    def reachable(self):
        """Floor over 10 cm from any obstacle, that is not the inside of a cupboard."""
        areas = cv2.connectedComponents((self.clearance_m > 0.1).view(np.uint8))[1]
        return (areas > 0) & (np.bincount(areas.ravel())[areas] * CELL_M**2 > 3)

    def to_metres(self, cells):
        return (np.asarray(cells)[..., ::-1] + 0.5) * CELL_M + self.origin_m

    def to_cells(self, places_m):
        return ((places_m[..., :2] - self.origin_m) // CELL_M).astype(int)[..., ::-1]

    def open_cell(self):
        while True:
            spot = self.flat.open_spot(self.rng, 0.5)
            cell = self.to_cells(poses.transform(self.pose, spot))
            if self.clearance_m[tuple(cell)] > 0.35:
                return cell

    def task(self):
        """A start, a heading, a goal out of its sight, and the shortest way's length; or None."""
        price = np.where(self.clearance_m > RADIUS_M, np.float32(1), np.float32(np.inf))
        roomy = np.where(self.clearance_m > RADIUS_M + CELL_M, np.float32(1), np.float32(np.inf))
        for _ in range(40):
            start, goal = self.open_cell(), self.open_cell()
            here, there = (np.r_[self.to_metres(cell), MOUNT[2, 3]] for cell in (start, goal))
            hidden = self.scene.cast(here, (there - here)[None])[0][0] < 1
            if not hidden or np.linalg.norm(there - here) < 3:
                continue
            if np.isfinite(costmaps.potential(roomy, tuple(goal), tuple(start))[tuple(start)]):
                steps = np.diff(costmaps.plan(price, start, goal), axis=0)
                return (
                    start,
                    self.rng.uniform(0, 2 * np.pi),
                    goal,
                    CELL_M * np.hypot(*steps.T).sum(),
                )
        return None


class Knowledge:
    """What a planner of one kind knows: truth, map, base cost, extrusion or completed; or
    perfect, which is the truth as far as a completer reaches."""

    def __init__(self, home, kind, unknown_cost, completer=None):
        self.home, self.kind, self.unknown_cost, self.completer = (
            home,
            kind,
            unknown_cost,
            completer,
        )
        self.settings = MapperSettings(threads=1, unknown_risk=max(unknown_cost, 1))
        self.volume, self.rng = Volume(CELL_M), np.random.default_rng(0)
        heights = [self.settings] + [Settings(robot_height=LINTEL_M)] * (kind == "extrusion")
        self.keepers = [GridKeeper(self.volume, settings) for settings in heights]
        for keeper in self.keepers:
            keeper.reframe(home.box)
        self.requests, self.looks = Requests(self.settings), 0

    def look(self, place_m, yaw):
        if self.kind == "truth":
            return
        base = poses.from_angles((*place_m, 0), yaw)
        frame = CAMERA.look(self.home.scene, base @ MOUNT, self.rng)
        frame.base, frame.base_on_ground = base, True
        fuse(self.volume, frame, self.settings)
        self.looks += 1
        for i in range(WINDOWS if self.completer else 0):
            now_s = self.looks + i / WINDOWS
            if request := self.requests.due(Epoch("", self.volume, self.keepers[0]), now_s):
                for guess in predict(request.window, self.completer):
                    write_guess(self.volume, guess)
                self.requests.note_answer(now_s)

    def grids(self):
        for keeper in self.keepers:
            if self.looks % 6 == 0 and (survey := keeper.terrain.start_survey()):
                keeper.terrain.accept(survey.run())
            keeper.update()
        return [keeper.grids() for keeper in self.keepers]

    def layers(self):
        """The lethal cells, and the keepout mask."""
        if self.kind == "truth":
            return self.home.lethal, np.int8(0)
        grids, *tall = self.grids()
        lethal, unknown = grids.completed_map == OCCUPIED, grids.map == UNKNOWN
        if self.kind == "perfect":
            lethal |= self.home.lethal & (costmaps.clearance_m(~unknown) <= REACH_M)
        if tall:
            lethal |= unknown & (tall[0].map == OCCUPIED)
        return lethal, np.int8(self.unknown_cost) * unknown if self.kind == "map" else grids.risk


@dataclass
class Drive:
    path_m: list = field(default_factory=list)
    collisions: int = 0
    arrived: bool = False

    @property
    def length_m(self):
        return float(np.hypot(*np.diff(self.path_m, axis=0).T).sum())


def drive(knowledge, start, yaw, goal):
    """Look, plan, and then turn or take a step. With no plan, it spins once before giving up."""
    home, cell, spun = knowledge.home, start, 0
    trip, bumped = Drive([home.to_metres(start)]), np.zeros_like(home.lethal)
    for _ in range(MOST_PLANS):
        knowledge.look(trip.path_m[-1], yaw)
        lethal, mask = knowledge.layers()
        cost = costmaps.costs(lethal | bumped, mask)
        # As Nav2's recoveries would, let it back out of a margin that has closed over it.
        under = np.s_[cell[0] - 2 : cell[0] + 3, cell[1] - 2 : cell[1] + 3]
        if cost[tuple(cell)] >= costmaps.INSCRIBED:
            cost[under] = np.minimum(cost[under], costmaps.INSCRIBED - 1)
        way = costmaps.plan(costmaps.prices(cost), cell, goal)
        if way is None or len(way) < 2:
            yaw, spun = yaw + TURN_RAD, spun + 1
            if spun * TURN_RAD > 2 * np.pi:
                break
            continue
        along_m = CELL_M * np.cumsum(np.hypot(*np.diff(way, axis=0).T))
        ahead = way[1 : 2 + np.searchsorted(along_m, STEP_M - CELL_M)].astype(int)
        turn = (np.arctan2(*(ahead[-1] - cell)) - yaw + np.pi) % (2 * np.pi) - np.pi
        yaw += np.clip(turn, -TURN_RAD, TURN_RAD)
        if abs(turn) > TURN_RAD and spun < 4:  # but it does not dither between two plans for ever
            spun += 1
            continue
        yaw, spun = np.arctan2(*(ahead[-1] - cell)), 0
        for y, x in ahead:
            if home.clearance_m[y, x] < BODY_M:
                trip.collisions += 1
                around = np.s_[y - 4 : y + 5, x - 4 : x + 5]
                bumped[around] |= home.lethal[around]
                break
            cell = np.array([y, x])
        trip.path_m.append(home.to_metres(cell))
        if CELL_M * np.hypot(*(cell - goal)) <= 0.25:
            trip.path_m.append(home.to_metres(goal))
            trip.arrived = True
            break
    return trip

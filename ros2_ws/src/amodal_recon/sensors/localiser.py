"""Says where sensors are in the world, and notices when that estimate jumps."""

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.sensors.frames import Frame, Jump
from amodal_recon.sensors.streams import BASE_FRAMES, WORLD_FRAMES
from amodal_recon.sensors.tally import Tally
from amodal_recon.sensors.transforms import TransformBuffer, plain_name
from amodal_recon.settings import Settings

JUMP_M, JUMP_RAD = 0.2, np.radians(5)


class Localiser:
    """Poses are looked up in `fixed`, a frame that never jumps, and then corrected (REP 105).

    The correction `map` -> `odom` is held between updates: blending across a jump would give
    poses at which the robot never was.
    """

    def __init__(self, buffer: TransformBuffer, settings: Settings, tally: Tally) -> None:
        self.buffer, self._settings, self._tally = buffer, settings, tally
        self.start_in("odom", upright=True)

    def start_in(self, fixed: str, upright: bool) -> None:
        """`upright` says that the frame is known to have z up."""
        self.fixed, self.world, self.is_upright = fixed, fixed, upright
        self._correction: Array | None = None
        self._newest_s = -np.inf

    def forget_motion(self) -> None:
        self.buffer.forget_motion()
        self._newest_s = -np.inf

    def look_up(self, frame: str, stamps_s: Array) -> Array:
        return self.buffer.lookup(self.fixed, frame, stamps_s)

    def find_base(self, frame: Frame, sensor: str) -> None:
        names = [self._settings.base_frame] if self._settings.base_frame else BASE_FRAMES
        for name in filter(None, (self.buffer.nearest(name, sensor) for name in names)):
            try:
                frame.base = self.look_up(name, np.array([frame.stamp_s]))[0]
            except InputError:
                continue
            frame.base_on_ground = name.endswith("footprint")
            return

    def correct(self, frame: Frame) -> Jump | None:
        """Take a frame from `fixed` to the world. Returns the jump that precedes it, if any."""
        if self.fixed.endswith("_ned"):  # REP 103
            raise InputError(
                f"'{self.fixed}' has z down, and a map needs it up: add --transforms "
                f"'odom {self.fixed} 0 0 0 1.5708 0 3.14159'."
            )
        above = self._settings.world_frame or self.buffer.nearest("map", self.fixed)
        # A slower sensor's frames must not take the map back to before a jump.
        robot, self._newest_s = frame.pose[:3, 3], max(self._newest_s, frame.stamp_s)
        old, was = self._correction, self.world
        new = np.eye(4) if old is None else old
        if above and plain_name(self.fixed) == "odom":
            try:
                new, self.world = self.buffer.held(above, self.fixed, self._newest_s), above
            except InputError:
                if self._settings.world_frame and self.world != above:
                    raise
        self._correction = new
        place(frame, new)
        if old is None:
            return None
        change, robot = new @ poses.invert(old), poses.transform(old, robot)
        shift_m = np.linalg.norm(poses.transform(change, robot) - robot)
        if self.world != was:
            self._tally.note(f"The frame '{self.world}' appeared late; the map was moved into it.")
        elif shift_m > JUMP_M or poses.turn_rad(change) > JUMP_RAD:
            self._tally.note("Localisation jumped; the map was moved to follow it.")
        else:
            return None
        return Jump(frame.stamp_s, change, robot, new_frame=self.world != was)


def add_given_transforms(buffer: TransformBuffer, settings: Settings) -> None:
    for link, (x, y, z, *angles) in settings.given_transforms():
        buffer.set_static(link, poses.from_angles((x, y, z), *angles))


def find_world(
    tree: TransformBuffer, sensors: list[str], wanted: str | None
) -> tuple[str, str, str] | None:
    """The best frame to map in, the frame to look poses up in, and a sensor that they reach."""
    for name in [wanted] if wanted else [*WORLD_FRAMES, "world"]:
        for sensor in sensors:
            if world := tree.nearest(name, sensor):
                odom = tree.nearest("odom", sensor) or world
                by_odom = [*(tree.path(world, odom) or ()), *(tree.path(odom, sensor) or ())]
                corrected = tree.moves(odom, sensor) and tree.path(world, sensor) == by_odom
                return world, odom if corrected else world, sensor
    return None


def place(frame: Frame, new_from_old: Array) -> None:
    """Express all of a frame's poses in another world."""
    frame.pose = new_from_old @ frame.pose
    if frame.base is not None:
        frame.base = new_from_old @ frame.base
    if frame.colour:
        frame.colour.pose = new_from_old @ frame.colour.pose
    if sweep := getattr(frame, "sweep", None):
        sweep.poses = new_from_old @ sweep.poses

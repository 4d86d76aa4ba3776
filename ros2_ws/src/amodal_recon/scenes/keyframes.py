"""A bounded set of sharp, well-spread views from a robot's run."""

from dataclasses import dataclass, replace

import cv2
import numpy as np

from amodal_recon.jit import Array
from amodal_recon.mapping.reposing import moves_along
from amodal_recon.priors.views import View, separation
from amodal_recon.priors.warping import warped_depth
from amodal_recon.recordings.photos import shrunk_size
from amodal_recon.sensors.frames import NO_RETURN, DepthFrame, Frame, Jump

USUAL_DEPTH_M = 2.5
SAME_PLACE = 0.02  # of `separation`
BLURRED = 0.85  # of a neighbour's sharpness
LEAST_DEPTH_SHARE = 0.05  # of the pixels
SURE_M = 6.0  # a depth camera's error grows with the square of the range


def frame_view(frame: Frame, pixels: int) -> View:
    """A frame's colour image, with any depth as that camera would have seen it."""
    assert frame.colour
    rgb, camera, pose = frame.colour.rgb, frame.colour.camera, frame.colour.pose
    view = View.without_depth(f"the frame at {frame.stamp_s:.3f} s", rgb, camera, pose)
    view = view.resized(*shrunk_size(camera.width, camera.height, pixels))
    if not isinstance(frame, DepthFrame):
        return view
    sensed = View.without_depth("", rgb, frame.camera, frame.pose)
    has_return = (frame.depth > 0) & (frame.depth < NO_RETURN)
    sensed.depth[has_return] = frame.depth[has_return] * frame.metres_per_unit
    if frame.camera == camera and np.allclose(frame.pose, pose, atol=1e-6):
        depth = sensed.resized(*view.camera.shape[::-1]).depth
    else:  # no finer than the depth image, or the warp would crack
        coarse = view.reduced(max(view.camera.fx / frame.camera.fx, 1))
        coarse.depth = warped_depth(sensed, coarse.camera, pose)
        depth = coarse.resized(*view.camera.shape[::-1]).depth
    confidence = np.nan_to_num(1 / (1 + (depth / SURE_M) ** 2))
    return replace(view, depth=depth, confidence=confidence)


def has_depth(view: View) -> bool:
    return bool((view.confidence > 0).mean() > LEAST_DEPTH_SHARE)


class Odometer:
    """Tells how frames from earlier in a run have to move when localisation jumps."""

    def __init__(self) -> None:
        self.travel_m = self._corrected_at_m = 0.0
        self._position: Array | None = None

    def note(self, frame: Frame) -> None:
        position = (frame.pose if frame.base is None else frame.base)[:3, 3]
        step_m = 0 if self._position is None else float(np.linalg.norm(position - self._position))
        if self._position is None or step_m > 0.2:  # so that jitter is no travel
            self.travel_m, self._position = self.travel_m + step_m, position

    def moves(self, jump: Jump, travels_m: list[float]) -> Array:
        found = moves_along(np.array([*travels_m, self.travel_m]), self._corrected_at_m, jump)
        self._corrected_at_m, self._position = self.travel_m, None
        return found[:-1]


def moved(frame: Frame, move: Array) -> Frame:
    assert frame.colour
    colour = replace(frame.colour, pose=move @ frame.colour.pose)
    return replace(frame, pose=move @ frame.pose, colour=colour)


@dataclass(eq=False)
class _Kept:
    frame: Frame
    sharpness: float
    travel_m: float


class Keyframes:
    def __init__(self, most: int) -> None:
        self._most, self._kept, self._odometer = most, list[_Kept](), Odometer()
        self._spacing = SAME_PLACE  # grows with the run

    @property
    def frames(self) -> list[Frame]:
        """In order of time."""
        return [kept.frame for kept in self._kept]

    def add(self, frame: Frame | Jump) -> None:
        if isinstance(frame, Jump):
            moves = self._odometer.moves(frame, [kept.travel_m for kept in self._kept])
            for kept, move in zip(self._kept, moves, strict=True):
                kept.frame = moved(kept.frame, move)
            return
        self._odometer.note(frame)
        if not frame.colour:
            return
        new = _Kept(frame, _sharpness(frame.colour.rgb), self._odometer.travel_m)
        apart = [separation(frame.pose, kept.frame.pose, USUAL_DEPTH_M) for kept in self._kept]
        if min(apart, default=np.inf) > self._spacing:
            self._kept.append(new)
        elif min(apart) < self._spacing / 2:
            rival = self._kept[np.argmin(apart)]
            if BLURRED * new.sharpness > rival.sharpness:
                self._kept = [*(kept for kept in self._kept if kept is not rival), new]
        if len(self._kept) > self._most:
            self._thin()

    def _thin(self) -> None:
        """Of the two that are most alike, one goes: a blurred one, or else the more crowded."""
        kept, places = self._kept, np.array([each.frame.pose for each in self._kept])
        apart = separation(places[:, None], places, USUAL_DEPTH_M) + np.diag([np.inf] * len(kept))
        pair = sorted(divmod(int(apart.argmin()), len(kept)), key=lambda i: kept[i].sharpness)
        if kept[pair[0]].sharpness > BLURRED * kept[pair[1]].sharpness:
            pair.sort(key=lambda i: np.sort(apart[i])[1])
        del kept[pair[0]]
        self._spacing = max(self._spacing, 1.1 * apart.min())


def _sharpness(rgb: Array) -> float:
    """Fine detail as a share of coarser, which depends little on what is in view."""
    grey = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY)
    grey = cv2.resize(
        grey, shrunk_size(grey.shape[1], len(grey), 80_000), interpolation=cv2.INTER_AREA
    )
    fine, coarse = (cv2.Laplacian(each, cv2.CV_32F) for each in (grey, cv2.pyrDown(grey)))
    return float(fine.var() / (coarse.var() + 4))

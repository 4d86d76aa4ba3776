"""The transform buffer: poses over time between named frames."""

from bisect import bisect_left, bisect_right
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.jit import Array
from amodal_recon.sensors.headers import Message, frame_of, stamp_of

HISTORY_S = 60.0
MAX_GAP_S = 1.5  # of motion that is bridged by interpolation
JUMP_BACK_S = 2.0
Link = tuple[str, str]  # parent, child


class TooEarly(InputError):
    """The transform is not known yet, but may still arrive."""


class PoseSeries:
    """Rows of tx ty tz qx qy qz qw, in order of time."""

    def __init__(self, name: str, tolerance_s: float = 0.002) -> None:
        self.name, self._tolerance_s = name, tolerance_s
        self.stamps_s: list[float] = []
        self.rows: list[Sequence[float]] = []

    def add(self, stamp_s: float, row: Sequence[float]) -> None:
        at = bisect_left(self.stamps_s, stamp_s)
        end = at + (at < len(self.rows) and self.stamps_s[at] == stamp_s)
        self.stamps_s[at:end], self.rows[at:end] = [stamp_s], [row]

    def forget_old(self) -> None:
        if self.stamps_s[-1] - self.stamps_s[0] > 2 * HISTORY_S:
            old = bisect_left(self.stamps_s, self.stamps_s[-1] - HISTORY_S) - 1
            del self.stamps_s[:old], self.rows[:old]

    def held(self, stamp_s: float) -> Array:
        """The last pose given by then, or else the first."""
        if not self.rows:
            raise TooEarly(f"{self.name} has no poses.")
        return poses.from_rows(self.rows[max(bisect_right(self.stamps_s, stamp_s) - 1, 0)])

    def at(self, stamps_s: Array) -> Array:
        """Interpolated at rising stamps, and never extrapolated."""
        if not self.rows:
            raise TooEarly(f"{self.name} has no poses.")
        early, late = self.stamps_s[0] - stamps_s[0], stamps_s[-1] - self.stamps_s[-1]
        if max(early, late) > self._tolerance_s:
            side = "before the first" if early > late else "after the last"
            advice = (
                "; if the clocks differ, use one (use_sim_time, or the driver's timestamp "
                "setting), or give --poses"
            )
            raise (InputError if early > late else TooEarly)(
                f"its stamp is {max(early, late):.3f} s {side} pose of {self.name}"
                f"{advice if max(early, late) > 1 else ''}."
            )
        start = max(bisect_right(self.stamps_s, stamps_s[0]) - 1, 0)
        stop = bisect_left(self.stamps_s, stamps_s[-1]) + 1
        known_s, rows = np.array(self.stamps_s[start:stop]), np.array(self.rows[start:stop])
        after = np.minimum(np.searchsorted(known_s, stamps_s), len(rows) - 1)
        before = np.maximum(after - 1, 0)
        gaps_s, since_s = known_s[after] - known_s[before], stamps_s - known_s[before]
        if gaps_s.max() > MAX_GAP_S:
            moved = np.abs(rows[after] - rows[before]).max(axis=1) > 0.01
            adrift = np.minimum(since_s, gaps_s - since_s) > self._tolerance_s
            if np.any((gaps_s > MAX_GAP_S) & moved & adrift):
                raise InputError(f"it falls in a gap of {gaps_s.max():.1f} s in {self.name}.")
        share = np.clip(since_s / np.maximum(gaps_s, 1e-9), 0, 1)
        return poses.blend(rows[before], rows[after], share)


def checked_row(position: Message, rotation: Message) -> tuple[float, ...]:
    norm = (rotation.x**2 + rotation.y**2 + rotation.z**2 + rotation.w**2) ** 0.5
    if not (abs(norm - 1) < 0.1 and abs(position.x) + abs(position.y) + abs(position.z) < 2e7):
        raise InputError("a pose is not finite, is absurd, or has no unit quaternion.")
    quaternion = rotation.x / norm, rotation.y / norm, rotation.z / norm, rotation.w / norm
    return position.x, position.y, position.z, *quaternion


def links_in(message: Message) -> list[tuple[Link, float, Message, Message]]:
    """Link, stamp, position and rotation of each pose in a TFMessage or an Odometry."""
    if hasattr(message, "transforms"):
        parts = [(t, t.transform.translation, t.transform.rotation) for t in message.transforms]
    else:
        parts = [(message, message.pose.pose.position, message.pose.pose.orientation)]
    return [
        ((frame_of(part), part.child_frame_id.lstrip("/") or "base_link"), stamp_of(part), at, turn)
        for part, at, turn in parts
    ]


def plain_name(frame: str) -> str:
    """Without a robot's prefix, as in `robot1/odom`."""
    return frame.rpartition("/")[2]


class TransformBuffer:
    def __init__(self) -> None:
        self.static: dict[Link, Array] = {}
        self.moving: dict[Link, PoseSeries] = {}
        self.at_rest = False  # nothing moves, so any pose of a link will do for any time
        self._heard: set[Link] = set()  # from messages, unlike a series that is given whole
        self._neighbours: dict[str, dict[str, Link]] = defaultdict(dict)
        self._paths: dict[Link, list[tuple[Link, bool]] | None] = {}

    def _connect(self, link: Link) -> None:
        parent, child = link
        if child not in self._neighbours[parent]:
            self._neighbours[parent][child] = self._neighbours[child][parent] = link
            self._paths.clear()

    def set_static(self, link: Link, parent_from_child: Array) -> None:
        self.static[link] = parent_from_child
        self._connect(link)

    def set_series(self, link: Link, series: PoseSeries) -> None:
        self.moving[link] = series
        self._connect(link)

    def add(self, link: Link, stamp_s: float, row: Sequence[float]) -> None:
        if link not in self.moving:
            self.set_series(link, PoseSeries(" -> ".join(link)))
            self._heard.add(link)
        self.moving[link].add(stamp_s, row)
        self.moving[link].forget_old()

    def goes_back(self, link: Link, stamp_s: float) -> bool:
        known_s = self.moving[link].stamps_s if link in self.moving else None
        return bool(known_s and stamp_s < known_s[-1] - JUMP_BACK_S)

    def forget_motion(self) -> None:
        for link in self._heard:
            self.moving[link].stamps_s.clear()
            self.moving[link].rows.clear()

    def path(self, target: str, source: str) -> list[tuple[Link, bool]] | None:
        """The links from target to source, and whether each is walked from parent to child."""
        if (target, source) not in self._paths:
            found: dict[str, list[tuple[Link, bool]]] = {target: []}
            waiting = deque([target])
            while waiting and source not in found:
                frame = waiting.popleft()
                for other, link in self._neighbours.get(frame, {}).items():
                    if other not in found:
                        found[other] = [*found[frame], (link, link[0] == frame)]
                        waiting.append(other)
            self._paths[target, source] = found.get(source)
        return self._paths[target, source]

    def knows(self, frame: str) -> bool:
        return frame in self._neighbours

    def nearest(self, name: str, frame: str) -> str | None:
        """The frame with this plain name that is fewest links from `frame`."""
        named = [other for other in self._neighbours if name in (other, plain_name(other))]
        paths = [
            (len(path), other) for other in named if (path := self.path(other, frame)) is not None
        ]
        return min(paths)[1] if paths else None

    def connects(self, target: str, source: str) -> bool:
        return self.path(target, source) is not None

    def moves(self, target: str, source: str) -> bool:
        return any(link not in self.static for link, _ in self.path(target, source) or ())

    def root(self, frame: str) -> str:
        seen = [frame]
        while parents := [
            parent
            for parent, child in self._neighbours.get(seen[-1], {}).values()
            if child == seen[-1] and parent not in seen
        ]:
            seen.append(parents[0])
        return seen[-1]

    def lookup(self, target: str, source: str, stamps_s: Array) -> Array:
        """(N, 4, 4) target from source, interpolated at rising stamps."""
        if self.at_rest:
            pose = self.held(target, source, stamps_s[0])
        else:
            pose = self._chain(target, source, lambda series: series.at(stamps_s))
        return np.broadcast_to(pose, (len(stamps_s), 4, 4))

    def held(self, target: str, source: str, stamp_s: float) -> Array:
        """Target from source, with each link as it was last given by then."""
        return self._chain(target, source, lambda series: series.held(stamp_s))

    def _chain(self, target: str, source: str, read: Callable[[PoseSeries], Array]) -> Array:
        path = self.path(target, source)
        if path is None:
            raise TooEarly(self.no_link(target, source))
        result = np.eye(4)
        for link, downwards in path:
            step = self.static[link] if link in self.static else read(self.moving[link])
            result = result @ (step if downwards else poses.invert(step))
        return result

    def no_link(self, target: str, source: str) -> str:
        ends = f" (its tree ends at '{self.root(source)}')" if self.knows(source) else ""
        return (
            f"no transform links '{source}' to '{target}'{ends}: supply it on /tf or /tf_static, "
            "add it with --transforms 'PARENT CHILD X Y Z YAW PITCH ROLL', or give --poses."
        )

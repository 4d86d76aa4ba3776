"""What all recordings have in common."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.geometry import poses
from amodal_recon.sensors.frames import Frame, Jump, ScanFrame
from amodal_recon.sensors.levelling import level
from amodal_recon.sensors.localiser import place
from amodal_recon.sensors.streams import Topic
from amodal_recon.sensors.tally import Tally

STATIC, ICP = "static", "icp"  # values of the setting `poses`, and the worlds that they give
MAX_FRAMES = 10_000_000  # four days at 30 Hz
FROM_FILE = "pose_file"  # the world of poses that were read from a file


@dataclass
class Survey:
    """What a recording holds, and what would be mapped from it."""

    kind: str
    duration_s: float = 0
    topics: list[Topic] = field(default_factory=list)
    uses: dict[str, str] = field(default_factory=dict)  # by topic: its role, or why it has none
    links: list[str] = field(default_factory=list)  # of the transform tree
    poses: str = ""  # where they come from
    frames: int = 0  # to be mapped, for the progress bar
    span_m: tuple[float, float] = (0, 0)  # of their path in x and y, if it is known beforehand
    problems: list[str] = field(default_factory=list)  # any of which prevents mapping
    notices: list[str] = field(default_factory=list)


class Recording(ABC):
    def __init__(self, kind: str, tally: Tally) -> None:
        self.survey, self.tally = Survey(kind), tally
        self._needs_levelling = False  # the poses know nothing of gravity

    @property
    def world(self) -> str:
        """The name of the frame that the latest poses are in."""
        return "world"

    @abstractmethod
    def _read(self) -> Iterator[Frame | Jump]: ...

    def check(self) -> None:
        if self.survey.frames > MAX_FRAMES:
            raise InputError(
                f"The recording has {self.survey.frames:,} frames, over the limit of "
                f"{MAX_FRAMES:,}: map a part with --start and --duration."
            )
        if self.survey.problems:
            raise InputError(" ".join(self.survey.problems))

    def frames(self) -> Generator[Frame | Jump, None, None]:
        """One at a time, in a world with z up. Those that cannot be used go to the tally."""
        self.check()
        frames = self._read()
        first = next(frames, None)
        if first is None:
            return
        assert not isinstance(first, Jump)
        camera = not isinstance(first, ScanFrame)
        # Visual odometry starts at the identity in optical axes, with z along the first view.
        if self._needs_levelling or (
            camera and self.world == FROM_FILE and np.allclose(first.pose, np.eye(4), atol=0.02)
        ):
            optical = camera or _looks_along_z(first)
            levelled = level(first, optical, self.tally) @ poses.invert(first.pose)
            for frame in chain([first], frames):
                assert not isinstance(frame, Jump)
                place(frame, levelled)
                yield frame
        else:
            yield from chain([first], frames)


def _looks_along_z(frame: Frame) -> bool:
    assert isinstance(frame, ScanFrame)
    return frame.from_camera and not np.any(frame.points[:, 2] < 0)

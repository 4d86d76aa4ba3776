"""The colour frames of a robot's run."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from amodal_recon.progress import Progress
from amodal_recon.recordings.opening import read_ahead
from amodal_recon.recordings.recording import Recording
from amodal_recon.sensors.frames import Frame, Jump


@dataclass
class Run:
    """Frames with colour, in order of time."""

    frames: Sequence[Frame]
    world: str | None  # None if their poses mean nothing
    notices: Sequence[str] = ()


def read_all(recording: Recording, progress: Progress) -> Iterator[Frame | Jump]:
    done = 0
    with closing(recording.frames()) as source, read_ahead(source) as frames:
        for done, frame in enumerate(frames, 1):
            progress("Reading", done, recording.survey.frames)
            yield frame
    if not done:
        raise recording.tally.nothing_usable()

"""Every command as a Python call, and the types that go with them."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.export.nav2 import write_grids
from amodal_recon.export.ply import write_mesh
from amodal_recon.export.preview import write_preview
from amodal_recon.export.report import Report, count_cells, surface_m2
from amodal_recon.files import staged
from amodal_recon.geometry.cameras import Camera
from amodal_recon.mapping.distance import distances
from amodal_recon.mapping.fusion import nothing_in_range
from amodal_recon.mapping.storage import FILE_NAME, load_volume, save_volume
from amodal_recon.mapping.volume import State, Volume
from amodal_recon.pipeline import Mapper, Progress, load_completer, no_progress
from amodal_recon.recordings.opening import open_recording, read_ahead
from amodal_recon.recordings.recording import ICP, Recording, Survey
from amodal_recon.sensors.frames import DepthFrame, Jump, ScanFrame
from amodal_recon.settings import Settings
from amodal_recon.simulation.demo import Demo
from amodal_recon.simulation.shapes import read_meshes

__all__ = [
    "Camera", "DepthFrame", "InputError", "Mapper", "Report", "ScanFrame", "Settings", "State",
    "Survey", "Volume", "demo", "distances", "inspect", "load_completer", "load_volume",
    "open_recording", "replay", "save_volume", "train",
]  # fmt: skip


def replay(
    recording: str | Path,
    output: str | Path,
    settings: Settings | None = None,
    resume: str | Path | None = None,
    progress: Progress = no_progress,
) -> Report:
    """Map a bag or dataset folder into `output`, on top of the volume `resume` if given."""
    settings = settings or Settings()
    volume = load_volume(resume) if resume else None
    with open_recording(recording, settings) as opened:
        return _map(opened, str(recording), Path(output), Mapper(settings, volume), progress)


def demo(
    output: str | Path,
    settings: Settings | None = None,
    seed: int = 4,
    progress: Progress = no_progress,
) -> Report:
    """Map a simulated drive through a furnished flat."""
    return _map(Demo(seed), f"demo {seed}", Path(output), Mapper(settings), progress)


def inspect(recording: str | Path, settings: Settings | None = None) -> Survey:
    """What a recording holds. `problems` is empty if a frame of it could be mapped."""
    settings = settings or Settings()
    with open_recording(recording, settings) as opened:
        if not opened.survey.problems:
            try:
                _fuse(opened, Mapper(settings), no_progress, enough=10)
            except InputError as error:
                opened.survey.problems.append(str(error))
        skips = [f"Skipped {count}: {reason}" for reason, count in opened.tally.skipped.items()]
        opened.survey.notices = opened.tally.notices + ([] if opened.survey.problems else skips)
        return opened.survey


def train(
    output: str | Path,
    steps: int,
    meshes: str | Path | None = None,
    seed: int = 0,
    on_step: Callable[[int, float], None] = lambda step, loss: None,
) -> Path:
    """Train the compact completer, or go on training it, and return the path of its weights."""
    from amodal_recon.completion.compact import training

    triangles = read_meshes(Path(meshes)) if meshes else []
    return training.train(Path(output), steps, triangles, seed, on_step)


def _fuse(
    recording: Recording, mapper: Mapper, progress: Progress, enough: float = np.inf
) -> dict[str, int]:
    """Returns the number of frames fused from each sensor."""
    fused: Counter[str] = Counter()
    tally, resumed = recording.tally, mapper.frame
    with closing(recording.frames()) as source, read_ahead(source) as frames:
        for frame in frames:
            if resumed and (resumed != recording.world or resumed == ICP):
                raise InputError(
                    f"The map to resume is in '{resumed}' and this recording in "
                    f"'{recording.world}', which do not line up: use --world-frame or --poses."
                )
            hits = mapper.add(frame)
            if isinstance(frame, Jump):
                continue
            if hits:
                fused[frame.sensor] += 1
            else:
                tally.skip(
                    frame.sensor, nothing_in_range(frame, mapper.volume.voxel_m, mapper.settings)
                )
            progress("Fusing", fused.total() + sum(tally.skipped.values()), recording.survey.frames)
            if fused.total() >= enough:
                break
    if not fused:
        raise tally.nothing_usable()
    mapper.volume.frame = recording.world
    return dict(fused)


def _map(
    recording: Recording, name: str, output: Path, mapper: Mapper, progress: Progress
) -> Report:
    settings, marks = mapper.settings, [time.perf_counter()]
    recording.check()
    with staged(output) as folder:
        completer = load_completer(settings)  # first, so that bad weights do not waste a long run
        marks.append(time.perf_counter())
        fused = _fuse(recording, mapper, progress)
        marks.append(time.perf_counter())
        if completer:
            mapper.complete(completer, progress)
        marks.append(time.perf_counter())
        progress("Writing", 0, 1)
        volume, mesh, grids = mapper.volume, mapper.mesh(), mapper.grids()
        write_mesh(mesh, folder / "mesh.ply")
        write_grids(grids, folder)
        write_preview(volume, mesh, grids, folder / "preview.png")
        save_volume(volume, folder / FILE_NAME)
        header = "timestamp tx ty tz qx qy qz qw"
        np.savetxt(folder / "trajectory.txt", mapper.trajectory(), "%.6f", header=header)
        seconds = np.diff([*marks, time.perf_counter()]).round(3).tolist()
        report = Report(
            recording=name,
            poses=recording.survey.poses,
            frame=volume.frame,
            voxel_m=volume.voxel_m,
            frames=fused,
            skipped=recording.tally.skipped,
            notices=recording.tally.notices,
            surface_m2=surface_m2(mesh),
            cells=count_cells(grids),
            seconds=dict(zip(("loading", "fusing", "completing", "writing"), seconds, strict=True)),
            settings=settings.model_dump(mode="json"),
        )
        report.write(folder / "report.json")
        progress("Writing", 1, 1)
    return report

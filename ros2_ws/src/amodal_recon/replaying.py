"""A recording through the pipeline, and into an output folder."""

import time
from collections import Counter
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.export.field import write_field
from amodal_recon.export.nav2 import write_grids
from amodal_recon.export.ply import write_mesh
from amodal_recon.export.preview import write_preview
from amodal_recon.export.report import Report, count_cells, surface_m2
from amodal_recon.files import staged
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.jit import default_threads, for_each, together
from amodal_recon.mapping.fusion import nothing_in_range
from amodal_recon.mapping.grids import check_extent
from amodal_recon.mapping.storage import FILE_NAME, save_volume
from amodal_recon.pipeline import Mapper, load_completer
from amodal_recon.progress import Progress
from amodal_recon.recordings.opening import read_ahead
from amodal_recon.recordings.recording import ICP, Recording
from amodal_recon.recordings.stills import Still
from amodal_recon.recordings.tables import write_poses
from amodal_recon.sensors.frames import ColourFrame, Jump

STAGES = ("loading", "fusing", "fitting", "completing", "writing")


def map_recording(
    recording: Recording,
    name: str,
    output: Path,
    mapper: Mapper,
    progress: Progress,
    fitted: tuple[str, Mesh] | None = None,
) -> Report:
    settings, marks = mapper.settings, [time.perf_counter()]
    recording.check()
    with staged(output) as folder:
        completer = load_completer(settings)  # first, so that bad weights do not waste a long run
        if isinstance(recording, Still) and (moge := getattr(completer, "moge", None)):
            recording.estimator = moge.depth
        marks.append(time.perf_counter())
        fused = fuse_recording(recording, mapper, progress)
        marks.append(time.perf_counter())
        if fitted:
            mapper.add_scene(*fitted)
        notices = mapper.fit(progress) if mapper.has_lidar and settings.fit_budget else []
        marks.append(time.perf_counter())
        if completer:
            mapper.complete(completer, progress)
            if isinstance(recording, Still):
                write_field(mapper.field(completer), folder / "field.safetensors")
        marks.append(time.perf_counter())
        progress("Writing", 0, 1)
        volume, threads = mapper.volume, settings.threads or default_threads()
        grids, mesh = together([mapper.grids, mapper.mesh], threads)
        writers = [
            partial(write_preview, volume, mesh, grids, folder / "preview.png"),
            partial(save_volume, volume, folder / FILE_NAME),
            partial(write_mesh, mesh, folder / "mesh.ply"),
            partial(write_grids, grids, folder),
        ]
        for_each(lambda write: write(), writers, threads)
        write_poses(mapper.trajectory(), folder / "trajectory.txt")
        seconds = np.diff([*marks, time.perf_counter()]).round(3).tolist()
        report = Report(
            recording=name,
            poses=recording.survey.poses,
            frame=volume.frame,
            voxel_m=volume.voxel_m,
            frames=fused,
            skipped=recording.tally.skipped,
            notices=recording.tally.notices + notices,
            surface_m2=surface_m2(mesh),
            cells=count_cells(grids),
            seconds=dict(zip(STAGES, seconds, strict=True)),
            settings=settings.model_dump(mode="json"),
        )
        report.write(folder / "report.json")
        progress("Writing", 1, 1)
    return report


def fuse_recording(
    recording: Recording, mapper: Mapper, progress: Progress, enough: float = np.inf
) -> dict[str, int]:
    """Returns the number of frames fused from each sensor."""
    fused: Counter[str] = Counter()
    low_m: Any = np.inf
    high_m: Any = -np.inf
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
                low_m, high_m = np.inf, -np.inf
                continue
            place_m = frame.pose[:2, 3]
            low_m, high_m = np.minimum(low_m, place_m), np.maximum(high_m, place_m)
            span_m = np.maximum(high_m - low_m, recording.survey.span_m)
            check_extent(*span_m / mapper.volume.voxel_m)
            if isinstance(frame, ColourFrame) and mapper.settings.completer != "volfill":
                raise InputError(f"{frame.sensor} has no depth: map it with --completer volfill.")
            if hits or isinstance(frame, ColourFrame):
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

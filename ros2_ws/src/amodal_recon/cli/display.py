"""What the commands print. Text from recordings is never read as markup or control codes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, TaskID
from rich.progress import Progress as Bars
from rich.table import Table

from amodal_recon.api import Report, SceneReport, Surface, Survey
from amodal_recon.errors import printable
from amodal_recon.progress import Progress
from amodal_recon.sensors.headers import frame_of

_PLAIN: dict[str, Any] = {"markup": False, "emoji": False, "highlight": False}
_console = Console(**_PLAIN)


def _say(text: str) -> None:
    _console.print(printable(text), soft_wrap=True)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    tasks: dict[str, TaskID] = {}
    console, columns = Console(stderr=True), (*Bars.get_default_columns(), MofNCompleteColumn())
    with Bars(*columns, console=console, transient=True, disable=not console.is_terminal) as bars:

        def advance(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=done, total=max(total, done))

        yield advance


def show_report(report: Report, folder: Path) -> None:
    sensors = ", ".join(f"{count} frames of {name}" for name, count in report.frames.items())
    _say(f"Mapped {sensors} in {sum(report.seconds.values()):.1f} s.")
    _say(f"  Poses    {report.poses}")
    areas = ", ".join(f"{area:.1f} m2 {name}" for name, area in report.surface_m2.items() if area)
    _say(f"  Surface  {areas}")
    cells = ", ".join(f"{count:,} {name}" for name, count in report.cells.items())
    _say(f"  Cells    {cells}, of {report.voxel_m:g} m")
    for reason, count in report.skipped.items():
        _say(f"  Skipped  {count} of {reason}")
    for notice in report.notices:
        _say(f"  Note     {notice}")
    _say(f"Wrote {folder}; start with {folder / 'preview.png'}.")


def show_scene(report: SceneReport, folder: Path) -> None:
    seconds = sum(report.seconds.values())
    _say(f"Fitted {report.splats:,} splats to {len(report.views)} views in {seconds:.0f} s.")
    for role, name in report.priors.items():
        _say(f"  {role.capitalize():<11}{name}")
    frame = f", in the frame {report.frame}" if report.frame else ""
    _say(f"  Scale      {'metric' if report.is_metric else 'unknown'}{frame}")
    for notice in report.notices:
        _say(f"  Note       {notice}")
    _say(f"Wrote {folder}; start with {folder / 'preview.png'}, or amodal-recon view.")


def show_surface(surface: Surface, path: Path) -> None:
    shape = "a closed object" if surface.kind == "object" else "a scene"
    _say(f"Fitted {shape}: {len(surface.faces):,} triangles, in cells of {surface.cell:.3g}.")
    for notice in surface.notices:
        _say(f"  Note     {notice}")
    _say(f"Wrote {path}.")


def show_survey(survey: Survey) -> None:
    _say(f"A {survey.kind} of {survey.duration_s:.1f} s.")
    table = Table(box=None)
    for title in ("Topic", "Type", "Count", "Hz", "Frame", "Use"):
        table.add_column(title, overflow="fold")
    for topic in survey.topics:
        timed = topic.count > 1 and survey.duration_s > 0
        cells = (
            topic.name,
            topic.type.rpartition("/")[2],
            str(topic.count),
            f"{(topic.count - 1) / survey.duration_s:.1f}" if timed else "",
            "" if topic.first is None else frame_of(topic.first),
            survey.uses.get(topic.name, ""),
        )
        table.add_row(*map(printable, cells))
    (_console if _console.is_terminal else Console(width=250, **_PLAIN)).print(table)
    if survey.links:
        _say("Transforms:")
    for link in sorted(survey.links):
        _say(f"  {link}")
    _say(f"Poses: {survey.poses or 'none'}")
    for notice in survey.notices:
        _say(f"Note: {notice}")
    for problem in survey.problems:
        _say(f"Problem: {problem}")
    _say("It cannot be mapped as it is." if survey.problems else "It can be mapped.")

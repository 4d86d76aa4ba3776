"""The commands. Each imports the library only when it runs, so that --help is quick."""

import time
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from amodal_recon.errors import printable

if TYPE_CHECKING:
    from amodal_recon.settings import FitSettings, SceneSettings, Settings, VideoSettings

Source = Annotated[Path, typer.Argument(help="A bag, an RGB-D folder or a folder of lidar scans.")]
Output = Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")]
Seed = Annotated[int, typer.Option(min=0, help="The same seed gives the same result.")]


class Model(str, Enum):
    compact = "compact"
    volfill = "volfill"
    volfill_small = "volfill-small"


def replay(
    settings: "Settings",
    recording: Source,
    output: Output,
    resume: Annotated[Path | None, typer.Option(help="An earlier output to map on from.")] = None,
    scene: Annotated[Path | None, typer.Option(help="A metric scene to add as fitted.")] = None,
) -> None:
    """Turn a recording into a completed mesh and Nav2 grids."""
    from amodal_recon import api
    from amodal_recon.cli.display import progress_bars, show_report

    with progress_bars() as progress:
        report = api.replay(recording, output, settings, resume, progress, scene)
    show_report(report, output)


def complete(
    settings: "Settings",
    image: Annotated[Path, typer.Argument(help="A colour image.")],
    output: Output,
    depth: Annotated[Path | None, typer.Option(help="Its depth: 16-bit PNG or float TIFF.")] = None,
) -> None:
    """Complete the whole scene from one view."""
    from amodal_recon import api
    from amodal_recon.cli.display import progress_bars, show_report

    with progress_bars() as progress:
        report = api.complete(image, output, depth, settings, progress)
    show_report(report, output)


def fit(
    settings: "FitSettings",
    cloud: Annotated[Path, typer.Argument(help="PLY, PCD, LAS, LAZ, XYZ, CSV or KITTI .bin.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The PLY mesh to write.")],
) -> None:
    """Fit a surface to sparse, noisy points."""
    from amodal_recon import api
    from amodal_recon.cli.display import progress_bars, show_surface

    with progress_bars() as progress:
        surface = api.fit(cloud, output, settings, progress)
    show_surface(surface, output)


def scene(
    settings: "SceneSettings",
    source: Annotated[Path, typer.Argument(help="A folder of photos, a bag or an RGB-D folder.")],
    output: Output,
) -> None:
    """Build a photoreal scene of splats from a few photos, or from a robot's run."""
    from amodal_recon import api
    from amodal_recon.cli.display import progress_bars, show_scene

    with progress_bars() as progress:
        report = api.scene(source, output, settings, progress)
    show_scene(report, output)


def scene4d(
    settings: "VideoSettings",
    video: Annotated[Path, typer.Argument(help="A video, a folder of frames, or a recording.")],
    output: Output,
) -> None:
    """Build a moving scene from one video, beyond the edges of its frames."""
    from amodal_recon import api
    from amodal_recon.cli.display import progress_bars, show_scene

    with progress_bars() as progress:
        report = api.scene4d(video, output, settings, progress)
    show_scene(report, output)


def splats(
    scene: Annotated[Path, typer.Argument(help="The folder of a moving scene.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The PLY file to write.")],
    frame: Annotated[float, typer.Option(help="From 0; it may lie between two.")] = 0,
) -> None:
    """Write one moment of a moving scene as a splat file."""
    from amodal_recon import api

    api.splats(scene, output, frame)
    print(printable(f"Wrote {output}."))


def render(
    scene: Annotated[Path, typer.Argument(help="The folder of a scene.")],
    output: Output,
    camera: Annotated[Path | None, typer.Option(help="ROS calibration YAML.")] = None,
    poses: Annotated[Path | None, typer.Option(help="TUM rows. Default: the scene's.")] = None,
    align_to: Annotated[Path | None, typer.Option(help="Images to refine the poses to.")] = None,
    fly_through: Annotated[bool, typer.Option("--fly-through", help="Write a video.")] = False,
) -> None:
    """Draw a scene from any poses."""
    from amodal_recon import api
    from amodal_recon.cli.display import progress_bars

    with progress_bars() as progress:
        files = api.render(scene, output, camera, poses, align_to, fly_through, progress)
    print(printable(f"Wrote {files[0]}{f' to {files[-1].name}' * (len(files) > 1)}."))


def view(
    folder: Annotated[Path, typer.Argument(help="A scene, or the output of replay.")],
    port: Annotated[int, typer.Option(min=1024, max=65000, help="Or the next free one.")] = 8080,
) -> None:
    """Show a scene or a map in the browser, on this computer only."""
    from amodal_recon import api

    print(f"Open {api.view(folder, port).url} in a browser; Ctrl-C stops it.", flush=True)
    while True:
        time.sleep(0.2)  # a signal may reach another thread, and would not end a pause


def inspect(settings: "Settings", recording: Source) -> None:
    """Say what a recording holds, what replay would use, and what is wrong."""
    from amodal_recon import api
    from amodal_recon.cli.display import show_survey

    survey = api.inspect(recording, settings)
    show_survey(survey)
    if survey.problems:
        raise typer.Exit(1)


def demo(settings: "Settings", output: Output = Path("out/demo"), seed: Seed = 4) -> None:
    """Map a simulated drive through a furnished flat."""
    from amodal_recon import api
    from amodal_recon.cli.display import progress_bars, show_report

    with progress_bars() as progress:
        report = api.demo(output, settings, seed, progress)
    show_report(report, output)


def train(
    model: Model,
    output: Output = Path("out/training"),
    steps: Annotated[int | None, typer.Option(min=1, help="In all, counting earlier runs.")] = None,
    vae_steps: Annotated[int | None, typer.Option(min=1, help="Of VolFill's first stage.")] = None,
    meshes: Annotated[Path | None, typer.Option(help="A folder of PLY furniture.")] = None,
    rooms: Annotated[Path | None, typer.Option(help="A folder of whole PLY rooms.")] = None,
    weights: Annotated[Path | None, typer.Option(help="Weights to begin from.")] = None,
    seed: Seed = 0,
) -> None:
    """Train a completer on simulated rooms. Run it again to go on from its checkpoint."""
    from amodal_recon import api
    from amodal_recon.cli.display import progress_bars

    with progress_bars() as progress:

        def on_step(stage: str, step: int, total: int, loss: float) -> None:
            progress(f"Training {stage}", step, total)
            if step % 100 == 0:
                print(f"{stage} step {step}: loss {loss:.4f}", flush=True)

        trained = api.train(
            model.value,
            output,
            steps,
            vae_steps=vae_steps,
            meshes=meshes,
            rooms=rooms,
            weights=weights,
            seed=seed,
            on_step=on_step,
        )
    print(f"The weights are in {trained}; use them with --completer {model.value} --weights.")

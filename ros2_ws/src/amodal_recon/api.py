"""Every command as a Python call, and the types that go with them."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from amodal_recon.errors import InputError
from amodal_recon.export.ply import read_mesh, write_mesh
from amodal_recon.export.report import Report, SceneReport
from amodal_recon.files import staged
from amodal_recon.geometry.cameras import Camera
from amodal_recon.geometry.meshes import Mesh
from amodal_recon.mapping.distance import distances
from amodal_recon.mapping.storage import load_volume, save_volume
from amodal_recon.mapping.volume import State, Volume
from amodal_recon.pipeline import Mapper, load_completer
from amodal_recon.progress import Progress, no_progress
from amodal_recon.recordings.opening import open_recording
from amodal_recon.recordings.point_files import read_points
from amodal_recon.recordings.recording import Survey
from amodal_recon.recordings.stills import Still
from amodal_recon.replaying import fuse_recording, map_recording
from amodal_recon.sensors.calibration import read_calibration
from amodal_recon.sensors.frames import ColourFrame, ColourView, DepthFrame, ScanFrame
from amodal_recon.settings import FitSettings, SceneSettings, Settings, VideoSettings
from amodal_recon.simulation.demo import Demo
from amodal_recon.simulation.outings import Places
from amodal_recon.simulation.shapes import read_meshes
from amodal_recon.surface.fitting import Surface, fit_surface

if TYPE_CHECKING:  # these load torch
    from amodal_recon.export.viewer import Viewer
    from amodal_recon.scenes.scene import Scene

__all__ = [
    "Camera", "ColourFrame", "ColourView", "DepthFrame", "FitSettings", "InputError", "Mapper",
    "Report", "ScanFrame", "SceneReport", "SceneSettings", "Settings", "State", "Surface", "Survey",
    "VideoSettings", "Volume", "complete", "demo", "distances", "fit", "inspect", "load_completer",
    "load_scene", "load_volume", "open_recording", "render", "replay", "save_volume", "scene",
    "scene4d", "splats", "train", "view",
]  # fmt: skip


def replay(
    recording: str | Path,
    output: str | Path,
    settings: Settings | None = None,
    resume: str | Path | None = None,
    progress: Progress = no_progress,
    scene: str | Path | None = None,
) -> Report:
    """Map a bag or dataset folder into `output`, on top of the volume `resume` if given.

    The surface of `scene`, a metric one in the same frame, joins the map as fitted.
    """
    settings = settings or Settings()
    volume = load_volume(resume) if resume else None
    fitted = _surface_of(Path(scene)) if scene else None
    with open_recording(recording, settings) as opened:
        return map_recording(
            opened, str(recording), Path(output), Mapper(settings, volume), progress, fitted
        )


def demo(
    output: str | Path,
    settings: Settings | None = None,
    seed: int = 4,
    progress: Progress = no_progress,
) -> Report:
    """Map a simulated drive through a furnished flat."""
    return map_recording(Demo(seed), f"demo {seed}", Path(output), Mapper(settings), progress)


def inspect(recording: str | Path, settings: Settings | None = None) -> Survey:
    """What a recording holds. `problems` is empty if a frame of it could be mapped."""
    settings = settings or Settings()
    with open_recording(recording, settings) as opened:
        if not opened.survey.problems:
            try:
                fuse_recording(opened, Mapper(settings), no_progress, enough=10)
            except InputError as error:
                opened.survey.problems.append(str(error))
        skips = [f"Skipped {count}: {reason}" for reason, count in opened.tally.skipped.items()]
        opened.survey.notices = opened.tally.notices + ([] if opened.survey.problems else skips)
        return opened.survey


def complete(
    image: str | Path,
    output: str | Path,
    depth: str | Path | None = None,
    settings: Settings | None = None,
    progress: Progress = no_progress,
) -> Report:
    """Complete the scene in one view. Without `depth`, the default completer is volfill."""
    settings = settings or Settings()
    if not depth and "completer" not in settings.model_fields_set:
        settings = settings.model_copy(update={"completer": "volfill"})
    if not depth and settings.completer != "volfill":
        raise InputError(
            f"The completer {settings.completer} needs depth: give --depth FILE, or use "
            "--completer volfill, which estimates it with MoGe-2."
        )
    if settings.completer == "volfill" and not settings.voxel_size:
        settings = settings.model_copy(update={"voxel_size": 0.02})  # about its own voxels
    still = Still(Path(image), Path(depth) if depth else None, settings)
    return map_recording(still, str(image), Path(output), Mapper(settings), progress)


def fit(
    cloud: str | Path | ArrayLike,
    output: str | Path | None = None,
    settings: FitSettings | None = None,
    progress: Progress = no_progress,
) -> Surface:
    """Fit a surface to a cloud file or to (N, 3) points; and write it, if given a PLY's path."""
    settings, path = settings or FitSettings(), Path(output) if output else None
    if path and path.suffix.lower() != ".ply":
        raise InputError(f"The mesh is written as PLY, so {path.name} should end in .ply.")
    if isinstance(cloud, str | Path):
        if path and path.resolve() == Path(cloud).resolve():
            raise InputError(f"The mesh would replace the cloud {path}: give it another name.")
        if Path(cloud).suffix.lower() == ".bin" and not settings.sensor_origin:
            settings = settings.model_copy(update={"sensor_origin": (0.0, 0.0, 0.0)})
        cloud = read_points(Path(cloud))
    with staged(path.parent) if path else nullcontext() as folder:  # first: it may be unwritable
        surface = fit_surface(cloud, settings, partial(progress, "Fitting"))
        if path and folder:
            looks = np.tile(
                np.array([180, 180, 180, State.FITTED], "u1"), (len(surface.vertices), 1)
            )
            mesh = Mesh(surface.vertices, surface.faces, looks[:, :3], looks[:, 3])
            write_mesh(mesh, folder / path.name)
    return surface


def scene(
    source: str | Path,
    output: str | Path,
    settings: SceneSettings | None = None,
    progress: Progress = no_progress,
) -> SceneReport:
    """Build splats from a folder of photos, or from keyframes of a bag or an RGB-D folder."""
    from amodal_recon.export.scene_folder import check_free
    from amodal_recon.scene_pipeline.photos import build_scene, read_source

    settings = settings or SceneSettings()
    check_free(Path(output), Path(source))
    inputs = read_source(Path(source), settings, progress)
    return build_scene(inputs, str(source), Path(output), settings, progress)[0]


def scene4d(
    source: str | Path,
    output: str | Path,
    settings: VideoSettings | None = None,
    progress: Progress = no_progress,
) -> SceneReport:
    """Build a moving scene from a video file, a folder of frames, an RGB-D folder or a bag."""
    from amodal_recon.export.scene_folder import check_free
    from amodal_recon.scene_pipeline.footage import read_footage
    from amodal_recon.scene_pipeline.videos import build_scene4d

    settings = settings or VideoSettings()
    check_free(Path(output), Path(source))
    footage = read_footage(Path(source), settings, progress)
    return build_scene4d(footage, str(source), Path(output), settings, progress)[0]


def splats(scene: str | Path, output: str | Path, frame: float = 0) -> None:
    """Write a moving scene as it is in one frame, or between two, to a splat PLY."""
    from amodal_recon.export.splat_files import write_splats

    opened, path = load_scene(scene), Path(output)
    if path.suffix.lower() != ".ply" or path.parent.resolve() == Path(scene).resolve():
        raise InputError(f"{path} should end in .ply, and be outside the scene's own folder.")
    if not 0 <= frame <= (last := len(opened.stamps_s) - 1):
        raise InputError(f"The scene has the frames 0 to {last}, and not {frame:g}.")
    stamp_s = float(np.interp(frame, np.arange(last + 1), opened.stamps_s))
    with staged(path.parent) as folder:
        write_splats(opened.at(stamp_s), folder / path.name, origin=opened.origin.tolist())


def load_scene(folder: str | Path) -> "Scene":
    from amodal_recon.export.scene_folder import read_scene

    return read_scene(Path(folder))


def render(
    scene: str | Path,
    output: str | Path,
    camera: str | Path | None = None,
    poses: str | Path | None = None,
    align_to: str | Path | None = None,
    fly_through: bool = False,
    progress: Progress = no_progress,
) -> list[Path]:
    """Draw a scene from each pose of a file, or from its own; returns the files written.

    `align_to` is a folder with an image for each pose, to which the pose is first refined.
    `fly_through` writes a video along the poses instead.
    """
    from amodal_recon.export import renders
    from amodal_recon.export.scene_folder import read_path

    opened, output = load_scene(scene), Path(output)
    lens = read_calibration(Path(camera)).camera if camera else opened.camera
    stamps_s, places = read_path(Path(poses)) if poses else (opened.stamps_s, opened.poses)
    if align_to and output.resolve() == Path(align_to).resolve():
        raise InputError(f"The renders would replace the images in {output}: write elsewhere.")
    with staged(output) as folder:
        if align_to:
            advance = partial(progress, "Aligning")
            places = renders.aligned_poses(opened, lens, stamps_s, places, Path(align_to), advance)
        if fly_through and not (poses or opened.clips):
            places = places[opened.tour()]
        write = renders.write_fly_through if fly_through else renders.write_images
        names = write(opened, lens, stamps_s, places, folder, partial(progress, "Rendering"))
    return [output / name for name in names]


def view(folder: str | Path, port: int = 8080) -> "Viewer":
    """Serve a 3D page of a scene or a map at the result's `url`, until its `stop`."""
    from amodal_recon.export.viewer import Viewer

    return Viewer(Path(folder), port)


def train(
    model: str,
    output: str | Path,
    steps: int | None = None,
    *,
    vae_steps: int | None = None,
    meshes: str | Path | None = None,
    rooms: str | Path | None = None,
    weights: str | Path | None = None,
    seed: int = 0,
    on_step: Callable[[str, int, int, float], None] = lambda stage, step, steps, loss: None,
) -> Path:
    """Train a completer, or go on training it, and return the path of its weights.

    `meshes` and `rooms` are folders of PLY furniture and of whole rooms. `weights` are where
    training begins.
    """
    import torch

    from amodal_recon.completion.compact import training as compact
    from amodal_recon.completion.training import Job, joined
    from amodal_recon.completion.volfill import training as volfill

    if (name := Settings(completer=model).completer) == "none":
        raise InputError("Name a completer to train: compact, volfill or volfill-small.")
    places = Places(
        read_meshes(Path(meshes)) if meshes else (),
        read_meshes(Path(rooms), are_rooms=True) if rooms else (),
    )
    job = Job(
        Path(output), steps, vae_steps, places, seed, Path(weights) if weights else None, on_step
    )
    torch.manual_seed(seed)
    with joined() as worker:
        return compact.train(job, worker) if name == "compact" else volfill.train(name, job, worker)


def _surface_of(scene: Path) -> tuple[str, Mesh]:
    if not (frame := load_scene(scene).frame):
        raise InputError(
            f"The scene in {scene} is not placed in a map's frame, so it cannot join one: build it "
            "from a recording with poses."
        )
    return frame, read_mesh(scene / "mesh.ply")

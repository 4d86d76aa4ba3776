"""The nodes' parameters. Declarations, config/defaults.yaml and the reference come from here."""

import posixpath
from pathlib import Path
from typing import Any, Literal

from pydantic import Field

from amodal_recon.settings import MAX_FRAMES, Checked, SceneSettings, Settings, VideoSettings

MAX_CELLS = 1 << 26  # of a published grid: 410 m square at 5 cm


def _with_full_paths(values: dict[str, Any]) -> dict[str, Any]:
    given = [name for name in values if name.endswith("_path") and isinstance(values[name], str)]
    return values | {name: Path(values[name]).expanduser().absolute() for name in given}


class MapperSettings(Settings):
    threads: int = Field(default=2, ge=1, le=64, description="CPU threads for fusion.")
    window: float | None = Field(
        default=None,
        ge=4,
        le=400,
        description="Keep only a square of this side around the robot, so that memory is bounded. "
        "Default: keep everything.",
    )
    grid_margin: float = Field(
        default=10.0,
        ge=0,
        le=200,
        description="When the grids grow, they leave at least this much room for goals.",
    )
    whole_period: float = Field(
        default=5.0,
        ge=0.1,
        description="Seconds between whole grids; changes go out at once as updates.",
    )
    risk_period: float = Field(
        default=1.0, ge=1, description="The least seconds between risk grids."
    )
    completion_rate: float = Field(
        default=5.0,
        gt=0,
        le=50,
        description="The most windows a second that the completer is sent.",
    )
    existing_map: str | None = Field(
        default="map",
        description="Another map of the place, if one is published. `risk` covers it, and has no "
        "base cost where it is free.",
    )
    qos: Literal["match", "reliable", "best_effort"] = Field(
        default="match",
        description="How sensors are subscribed to: match, reliable or best_effort.",
    )
    colour: bool = Field(
        default=True, description="Subscribe to colour images, for the saved mesh."
    )
    save_path: Path | None = Field(
        default=None,
        description="The folder that `save_map` writes, and that is written on shutdown.",
    )
    load_path: Path | None = Field(
        default=None,
        description="The folder or volume file that `load_map` reads, and is read at start.",
    )

    def __init__(self, **values: Any) -> None:
        super().__init__(**_with_full_paths(values))

    def resolved(self, scope: str) -> "MapperSettings":
        """With full topic names, for a robot whose namespace is `scope`, such as / or /left/."""
        names = {
            key: getattr(self, key) for key in ("colour_topic", "odometry_topic", "existing_map")
        }
        full = {key: posixpath.join(scope, name.rstrip("/")) for key, name in names.items() if name}
        topics = tuple(posixpath.join(scope, name.rstrip("/")) for name in self.topics)
        return self.model_copy(update={**full, "topics": topics})


class CompleterSettings(Settings):
    threads: int = Field(default=1, ge=1, le=64, description="CPU threads, for VolFill.")


class FitterSettings(Checked):
    threads: int = Field(default=1, ge=1, le=64, description="CPU threads.")


class BuilderSettings(SceneSettings, VideoSettings):
    threads: int = Field(default=1, ge=1, le=64, description="CPU threads.")
    scene_path: Path | None = Field(
        default=None, description="The folder that a scene is written to."
    )
    frames: int = Field(
        default=25,
        ge=4,
        le=MAX_FRAMES,
        description="The latest so many make a moving scene; 5 come a second.",
    )

    def __init__(self, **values: Any) -> None:
        super().__init__(**_with_full_paths(values))


class RobotSettings(Checked):
    sensors: Literal["camera", "lidar", "laser", "camera+laser"] = Field(
        default="camera+laser",
        description="What the robot carries: camera, lidar, laser or camera+laser.",
    )
    seed: int = Field(default=4, ge=0, description="Which flat it drives through.")
    speed: float = Field(default=0.35, gt=0, le=2, description="Metres a second.")


_MODEL = ("completer", "weights", "samples", "sampling_steps", "seed")
_COMPLETER = (*_MODEL, "threads")
_BUILDER = "scene_path", "keyframes", "frames", "megapixels", "splats", "steps", "steps_a_frame"
_NOT_THE_MAPPERS = (*_MODEL, "fit_budget", "poses", "start", "duration")
# By node: its settings, and those of them that are its parameters.
PARAMETERS: dict[str, tuple[type[Checked], tuple[str, ...]]] = {
    "mapper": (
        MapperSettings,
        tuple(name for name in MapperSettings.model_fields if name not in _NOT_THE_MAPPERS),
    ),
    "completer": (CompleterSettings, _COMPLETER),
    "surface_fitter": (FitterSettings, ("threads",)),
    "scene_builder": (BuilderSettings, (*_BUILDER, "priors", "weights", "threads")),
    "simulated_robot": (RobotSettings, tuple(RobotSettings.model_fields)),
}

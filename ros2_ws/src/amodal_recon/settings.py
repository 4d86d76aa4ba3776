"""Every setting, defined once. Command options, YAML files and the reference come from here."""

import difflib
import re
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from amodal_recon.errors import InputError
from amodal_recon.yaml_files import read_yaml

MAX_VIEWS, MAX_FRAMES = 40, 600  # of a scene, and of a moving one
Model = TypeVar("Model", bound="Checked")


class Checked(BaseModel):
    """Raises InputError for a wrong name or value."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    def __init__(self, **values: Any) -> None:
        try:
            super().__init__(**{name: self._tidied(name, each) for name, each in values.items()})
        except ValidationError as error:
            raise InputError(self._explain(error.errors()[0])) from None

    @classmethod
    def _tidied(cls, name: str, value: Any) -> Any:
        """A choice may be in any case, and a number may have a decimal comma."""
        if not (isinstance(value, str) and name in cls.model_fields):
            return value
        kinds = get_args(kind := cls.model_fields[name].annotation) or (kind,)
        if float in kinds and re.fullmatch(r"0,\d+|\d+,\d\d?", value):  # 1,000 could be either
            return value.replace(",", ".")
        choices = {each.replace("-", "_"): each for each in kinds if isinstance(each, str)}
        return choices.get(value.lower().replace("-", "_"), value)

    @classmethod
    def _explain(cls, error: Any) -> str:
        name = str(error["loc"][0])
        if error["type"] != "extra_forbidden":
            return f"{name} cannot be {error['input']!r}: {error['msg'].lower()}."
        (nearest,) = difflib.get_close_matches(name, cls.model_fields, n=1, cutoff=0)
        return f"There is no setting {name!r}; did you mean {nearest!r}?"

    @classmethod
    def describe(cls, name: str) -> str:
        field = cls.model_fields[name]
        unset = field.default is None or field.default is False or field.default == ()
        return f"{field.description}{'' if unset else f' Default: {field.default}.'}"

    @classmethod
    def own_names(cls) -> list[str]:
        """Those that have an effect, and so are options."""
        return list(cls.model_fields)

    @classmethod
    def from_file(cls: type[Model], path: str | Path, **overrides: Any) -> Model:
        """Settings from a YAML file of `name: value` lines."""
        return cls(**{**read_yaml(Path(path)), **overrides})


class Settings(Checked):
    """Lengths are in metres. A setting left at None is chosen to suit the recording."""

    # The map
    voxel_size: float | None = Field(
        default=None,
        ge=0.01,
        le=1,
        description="Voxel and grid cell size. Default: 0.05, or 0.1 for a 3D lidar in the open.",
    )
    max_range: float | None = Field(
        default=None,
        gt=0,
        le=300,
        description="Further returns only clear space. Default: 5 for depth cameras, 8 for laser "
        "scans and 400 voxels for 3D lidar.",
    )
    min_range: float | None = Field(
        default=None,
        ge=0,
        description="Nearer returns are ignored. Default: 0.1, or 0.5 for a 3D lidar.",
    )
    clear_no_return: bool = Field(
        default=False,
        description="Clear space along rays that report +inf. Glass and black also do.",
    )
    completer: Literal["compact", "volfill", "volfill-small", "none"] = Field(
        default="compact",
        description="What predicts hidden surfaces: compact, volfill, volfill-small or none.",
    )
    weights: Path | None = Field(
        default=None,
        description="A file of weights in place of the shipped ones; for volfill, also a folder "
        "of the released files in place of the hub.",
    )
    samples: int | None = Field(
        default=None,
        ge=1,
        le=256,
        description="Scenes that VolFill draws for each view; they vote on each voxel. Default: 1 "
        "for volfill, 16 for volfill-small.",
    )
    sampling_steps: int | None = Field(
        default=None,
        ge=1,
        le=1000,
        description="Steps of VolFill's sampler. Default: 50 for volfill, 2 for volfill-small.",
    )
    fit_budget: float = Field(
        default=30.0,
        ge=0,
        description="Seconds that SDRO may take to fit surface between a 3D lidar's rings, nearest "
        "to the robot's path first; 0 for none.",
    )
    seed: int = Field(
        default=0, ge=0, lt=1 << 63, description="The same seed gives the same samples."
    )
    threads: int | None = Field(
        default=None, ge=1, le=64, description="CPU threads. Default: all cores, up to 4."
    )

    # The robot
    robot_height: float = Field(
        default=1.2,
        gt=0,
        le=10,
        description="Surfaces up to this far above the ground are obstacles. Unless set, it rises "
        "to the robot's highest sensor.",
    )
    robot_radius: float = Field(
        default=0.15,
        ge=0,
        le=5,
        description="Returns this near the base frame's axis are the robot itself. Risk is "
        "widened by it.",
    )
    footprint: tuple[float, ...] = Field(
        default=(),
        description="The robot's outline in its base frame, as x1,y1,x2,y2,...; returns inside it "
        "are the robot itself.",
    )
    max_step: float = Field(
        default=0.07, gt=0, le=1, description="The highest step that it drives over."
    )
    max_slope: float = Field(
        default=0.25,
        ge=0,
        le=1,
        description="The steepest ground that it drives on, as rise over run.",
    )
    unknown_risk: int = Field(
        default=30,
        ge=1,
        le=98,
        description="The cost in `risk` of a cell of which nothing is known.",
    )

    # The recording
    topics: tuple[str, ...] = Field(
        default=(),
        description="Range topics to fuse, comma-separated, or a lone colour camera for "
        "volfill. Default: one for each sensor.",
    )
    colour_topic: str | None = Field(
        default=None,
        description="The image topic that colours the map. Default: each camera's own.",
    )
    camera: Path | None = Field(
        default=None,
        description="ROS calibration YAML for the depth images, in place of CameraInfo.",
    )
    depth_scale: float | None = Field(
        default=None,
        gt=0,
        description="Metres for each unit of depth. Default: 0.001 for 16-bit and 1 for float "
        "messages, 0.0002 in TUM folders.",
    )
    body_axes: bool | None = Field(
        default=None,
        description="A camera's data is optical but names a body frame (x forward), as in Gazebo. "
        "Default: for images whose frame has z up.",
    )
    poses: str | None = Field(
        default=None,
        description="Where poses come from: a TUM or KITTI file of the sensor's poses; 'static' "
        "for a sensor that stood still; 'icp' for lidar odometry. Default: the recording's own, "
        "else icp for a 3D lidar.",
    )
    odometry_topic: str | None = Field(
        default=None, description="The Odometry topic to use where tf has no poses."
    )
    transforms: tuple[str, ...] = Field(
        default=(),
        description="Fixed transforms to add or override, comma-separated, each as 'PARENT CHILD X "
        "Y Z YAW PITCH ROLL' with angles in radians.",
    )
    world_frame: str | None = Field(
        default=None,
        description="The frame to map in. Default: map, else odom, else the tree's root.",
    )
    base_frame: str | None = Field(
        default=None, description="The robot's frame. Default: base_footprint, else base_link."
    )
    sensor_frame: str | None = Field(
        default=None,
        description="Where the rays of a cloud start, if it is not in its sensor's frame.",
    )
    start: float = Field(default=0, ge=0, description="Seconds of the recording to skip.")
    duration: float | None = Field(default=None, gt=0, description="Seconds to map. Default: all.")

    def __init__(self, **values: Any) -> None:
        for name in ("topics", "footprint"):
            if isinstance(values.get(name), str):
                values[name] = values[name].translate(str.maketrans("[],", "   ")).split()
        if isinstance(values.get("transforms"), str):
            values["transforms"] = values["transforms"].split(",")
        if values.get("poses") is not None:
            text = str(values["poses"])
            values["poses"] = text.lower() if text.lower() in ("static", "icp") else text
        for name in ("world_frame", "base_frame", "sensor_frame"):
            if isinstance(values.get(name), str):
                values[name] = values[name].lstrip("/")
        super().__init__(**values)
        if len(self.footprint) % 2 or len(self.footprint) in (2, 4):
            raise InputError("The footprint needs x and y for each of three or more corners.")
        if self.max_step >= self.robot_height:
            raise InputError("max_step must be less than robot_height.")
        if self.max_range is not None and (self.min_range or 0) >= self.max_range:
            raise InputError("min_range must be less than max_range.")
        self.given_transforms()

    @property
    def completes_views(self) -> bool:
        """Whether the completer reads a camera's view, and not the map."""
        return self.completer.startswith("volfill")

    def given_transforms(self) -> list[tuple[tuple[str, str], list[float]]]:
        """Each one's parent and child, and its six numbers."""
        parsed = []
        for text in self.transforms:
            words = text.split()
            try:
                numbers = [float(word) for word in words[2:]]
            except ValueError:
                numbers = []
            if len(numbers) != 6 or not all(abs(number) < 2e7 for number in numbers):
                raise InputError(
                    f"The transform {text!r} is not 'PARENT CHILD X Y Z YAW PITCH ROLL'."
                )
            parsed.append(((words[0].lstrip("/"), words[1].lstrip("/")), numbers))
        return parsed


class FitSettings(Checked):
    """For `fit`. Lengths are in the cloud's units."""

    sensor_origin: tuple[float, float, float] | None = Field(
        default=None,
        description="Where the sensor of a single scan was. Its rays then give the surface's side, "
        "and the space that has none. Default: 0 0 0 for a scan in its own frame.",
    )
    kind: Literal["auto", "object", "scene"] = Field(
        default="auto",
        description="object for one closed shape, scene for open surface of any size, or auto: "
        "scene for a scan, a sheet or a dense cloud.",
    )
    cell_size: float | None = Field(
        default=None, gt=0, description="The finest detail of a scene. Default: to suit the points."
    )
    preset: Literal["fast", "paper"] = Field(
        default="fast",
        description="fast, or paper: the published network and schedule, for one object on a GPU.",
    )
    objective: Literal["sdro", "wdro", "neural-pull"] = Field(
        default="sdro", description="The loss: sdro, wdro or neural-pull."
    )
    learned_weights: bool = Field(
        default=False,
        description="Learn the weights of the plain and the robust loss, as in the paper.",
    )
    steps: int | None = Field(
        default=None,
        ge=1,
        le=1_000_000,
        description="Of each fit. Default: 500 for an object, 12 for a tile, 40,000 for paper.",
    )
    seed: int = Field(
        default=0, ge=0, lt=1 << 63, description="The same seed gives the same surface."
    )
    threads: int | None = Field(
        default=None, ge=1, le=64, description="CPU threads. Default: all cores, up to 4."
    )

    def __init__(self, **values: Any) -> None:
        if isinstance(origin := values.get("sensor_origin"), str):
            values["sensor_origin"] = origin.replace(",", " ").split()
        super().__init__(**values)
        if (self.preset, self.kind) == ("paper", "scene"):
            raise InputError("The preset paper fits one closed shape: leave out --kind scene.")


class _SplatSettings(Settings):
    """Of the mapper's, these take the ones that say how to read a recording."""

    priors: Literal["auto", "learned", "classical"] = Field(
        default="auto",
        description="classical, which needs no weights; learned, which downloads them; or auto: "
        "each learned one that is installed and has its weights on this computer.",
    )
    weights: Path | None = Field(
        default=None,
        description="A folder with a folder for each learned prior, named as on the hub.",
    )
    megapixels: float = Field(
        default=0.45, ge=0.005, le=4, description="Larger images are shrunk to this for the work."
    )
    splats: int = Field(
        default=200_000, ge=1000, le=10_000_000, description="About how many to start with."
    )

    @classmethod
    def own_names(cls) -> list[str]:
        added = [name for name in cls.model_fields if name not in Settings.model_fields]
        of_maps = list(Settings.model_fields)
        return [*added, "weights", "threads", *of_maps[of_maps.index("topics") :]]

    @property
    def pixels(self) -> int:
        return round(self.megapixels * 1e6)


class SceneSettings(_SplatSettings):
    """For `scene`."""

    point_maps: Literal["mapanything", "dust3r"] = Field(
        default="mapanything",
        description="The learned prior for cameras: mapanything, or dust3r, which is for "
        "non-commercial use only.",
    )
    keyframes: int = Field(
        default=12, ge=3, le=MAX_VIEWS, description="The most that are taken of a run."
    )
    steps: int | None = Field(
        default=None,
        ge=1,
        le=100_000,
        description="Of both stages. Default: 120, and 40 for each view.",
    )
    depth_alignment: bool = Field(
        default=True, description="Complete the coarse depth with the prior's."
    )
    pseudo_views: bool = Field(
        default=True, description="Also fit warped views between the real ones."
    )
    mask_cleaning: bool = Field(
        default=True, description="Drop warped pixels that lie among holes."
    )
    refine_poses: bool = Field(default=True, description="Optimise the cameras with the splats.")


class VideoSettings(_SplatSettings):
    """For `scene4d`."""

    frame_rate: float | None = Field(
        default=None, gt=0, description="The most frames a second that are used. Default: all."
    )
    steps_a_frame: int = Field(
        default=16, ge=1, le=10_000, description="Of fitting, for each frame."
    )
    paths: Literal["panorama", "linear", "none"] = Field(
        default="panorama",
        description="Where views are generated: panorama; linear, past the ends of the camera's "
        "path; or none, which leaves black what no frame saw.",
    )
    split: bool = Field(
        default=True, description="Warp the moving points of one frame only, not of all."
    )
    masked: bool = Field(default=True, description="Fit generated views only where the warp fails.")

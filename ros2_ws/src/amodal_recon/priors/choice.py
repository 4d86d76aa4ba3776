"""The priors of a scene, each learned or classical."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module

from amodal_recon.jit import Array
from amodal_recon.priors import filling, sfm
from amodal_recon.priors.checkpoints import Shelf, Unavailable
from amodal_recon.priors.flow import Flow, Tracker, dis_flow
from amodal_recon.priors.stereo import with_stereo_depth
from amodal_recon.priors.views import View
from amodal_recon.progress import Advance
from amodal_recon.recordings.photos import Photo
from amodal_recon.settings import SceneSettings, VideoSettings


def _classical_geometry(photos: Sequence[Photo], threads: int, advance: Advance) -> list[View]:
    return with_stereo_depth(*sfm.register(photos, threads), threads, advance)


@dataclass
class Priors:
    # Cameras and coarse depth with confidences, in any frame and scale.
    geometry: Callable[[Sequence[Photo], int, Advance], list[View]] = _classical_geometry
    # Inverse depth at every pixel, up to a scale and a shift.
    relative_depth: Callable[[View], Array] = filling.completed_nearness
    # An image, filled where its depth is NaN.
    inpaint: Callable[[Array, Array], Array] = filling.inpaint
    names: dict[str, str] = field(
        default_factory=lambda: {
            "geometry": "classical: pycolmap and semi-global stereo",
            "depth": "classical: planes continued along surfaces",
            "inpainting": "classical: background-first fill",
        }
    )


@dataclass
class VideoPriors:
    relative_depth: Callable[[View], Array] | None = None  # as above; parallax alone needs none
    flow: Flow = dis_flow
    # For a video's RGB frames; by default, one that chains the flow.
    tracks: Callable[[Sequence[Array]], Tracker] | None = None
    # The images of a path's views, filled where their depth is NaN.
    inpaint: Callable[[Sequence[View]], list[Array]] = filling.inpaint_video
    names: dict[str, str] = field(
        default_factory=lambda: {
            "depth": "classical: parallax, and layers for what moves",
            "flow": "classical: DIS",
            "tracks": "classical: chained flow, checked both ways",
            "inpainting": "classical: background-first fill, carried along each path",
        }
    )


def load_priors(settings: SceneSettings, has_poses: bool) -> Priors:
    priors, wanted = Priors(), {"depth": "depth_anything.DepthAnything", "inpainting": "lama.Lama"}
    if has_poses:
        priors.names["geometry"] = "the recording's poses, and its depth or else semi-global stereo"
    else:
        kind = "Dust3r" if settings.point_maps == "dust3r" else "MapAnything"
        wanted = {"geometry": f"point_maps.{kind}", **wanted}
    _take_learned(priors, wanted, settings)
    return priors


def load_video_priors(settings: VideoSettings, is_sensed: bool) -> VideoPriors:
    priors = VideoPriors()
    wanted = {"flow": "raft.Raft", "tracks": "tapir.Tapir", "inpainting": "vace.Vace"}
    if is_sensed:
        priors.names["depth"] = "the recording's"
    else:
        wanted["depth"] = "depth_anything.DepthAnything"
    _take_learned(priors, wanted, settings)
    return priors


def _take_learned(
    priors: Priors | VideoPriors, wanted: dict[str, str], settings: SceneSettings | VideoSettings
) -> None:
    """`auto` takes each one that is installed and has its weights on this computer."""
    shelf = Shelf(settings.weights, may_download=settings.priors == "learned")
    for role, name in wanted.items() if settings.priors != "classical" else ():
        module, kind = name.split(".")
        try:
            prior = getattr(import_module(f"amodal_recon.priors.{module}"), kind)(shelf)
        except Unavailable:
            if settings.priors == "learned" or kind == "Dust3r":
                raise
            continue
        setattr(priors, {"depth": "relative_depth", "inpainting": "inpaint"}.get(role, role), prior)
        priors.names[role] = f"learned: {prior.REPOSITORY}"

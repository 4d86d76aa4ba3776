"""The three priors of a scene, each learned or classical."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from importlib import import_module

from amodal_recon.errors import InputError
from amodal_recon.jit import Array
from amodal_recon.priors import filling, sfm
from amodal_recon.priors.checkpoints import Shelf
from amodal_recon.priors.stereo import with_stereo_depth
from amodal_recon.priors.views import View
from amodal_recon.progress import Advance
from amodal_recon.recordings.photos import Photo
from amodal_recon.settings import SceneSettings

_LEARNED = {
    "mapanything": ("point_maps", "MapAnything"),
    "dust3r": ("point_maps", "Dust3r"),
    "depth": ("depth_anything", "DepthAnything"),
    "inpainting": ("lama", "Lama"),
}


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


def load_priors(settings: SceneSettings, has_poses: bool) -> Priors:
    """`auto` takes each learned one that is installed and has its weights on this computer."""
    priors, shelf = Priors(), Shelf(settings.weights, may_download=settings.priors == "learned")
    wanted = {"depth": "relative_depth", "inpainting": "inpaint"}
    if has_poses:
        priors.names["geometry"] = "the recording's poses, and its depth or else semi-global stereo"
    else:
        wanted = {settings.point_maps: "geometry", **wanted}
    for name, role in wanted.items() if settings.priors != "classical" else ():
        module, kind = _LEARNED[name]
        try:
            prior = getattr(import_module(f"amodal_recon.priors.{module}"), kind)(shelf)
        except InputError:
            if settings.priors == "learned" or name == "dust3r":
                raise
            continue
        setattr(priors, role, prior)
        priors.names["geometry" if role == "geometry" else name] = f"learned: {prior.REPOSITORY}"
    return priors

"""A finished scene."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch

from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.scenes.pastel.clips import Clip
from amodal_recon.scenes.paths import tour
from amodal_recon.scenes.splats.aligning import aligned, look
from amodal_recon.scenes.splats.model import Splats, check_size


@dataclass
class Scene:
    """Poses are world from optical frame. Splats are measured from `origin`, which keeps their
    float32 exact in a map whose own origin is far away."""

    splats: Splats
    origin: Array  # (3,)
    frame: str | None  # of the map; None if the scale is unknown
    focal_px: float  # of the images that it was fitted to
    camera: Camera  # at the input's resolution
    stamps_s: Array  # (N,); a photo's is its number
    poses: Array  # (N, 4, 4) of the input
    clips: Sequence[Clip] = ()  # of a moving scene, whose static splats `splats` are

    def _layers(self, stamp_s: float) -> list[tuple[Splats, float]]:
        if not self.clips:
            return [(self.splats, 1.0)]
        later = (clip for clip in self.clips if clip.stamps_s[-1] > stamp_s + 1e-5)
        return next(later, self.clips[-1]).layers(stamp_s)

    def at(self, stamp_s: float) -> Splats:
        """Before and after its video, a scene stands still."""
        return self._layers(stamp_s)[0][0]

    def local(self, pose: Array) -> Array:
        return poses.compose(np.eye(3), -self.origin) @ pose

    def render(self, pose: Array, camera: Camera | None = None, stamp_s: float = 0.0) -> Array:
        """(height, width, 3) uint8 RGB."""
        camera = camera or self.camera
        renders = [
            (look(splats, self._no_finer(camera), self.local(pose)), weight)
            for splats, weight in self._layers(stamp_s)
        ]
        colour = torch.stack([weight * render.colour for render, weight in renders]).sum(0)
        rgb = renders[0][0]._replace(colour=colour).rgb()
        return cv2.resize(rgb, camera.shape[::-1], interpolation=cv2.INTER_CUBIC)

    def _no_finer(self, camera: Camera) -> Camera:
        """Finer pixels than the splats were fitted to would show only the cracks between them."""
        check_size(camera)
        share = min(self.focal_px / camera.fx, 1)
        return camera.resized(*(max(round(side * share), 1) for side in camera.shape[::-1]))

    def aligned(self, pose: Array, camera: Camera, rgb: Array, stamp_s: float = 0.0) -> Array:
        """The pose near this one from which the scene looks most like an image."""
        camera = self._no_finer(camera)
        rgb = cv2.resize(rgb, camera.shape[::-1], interpolation=cv2.INTER_AREA)
        found = aligned(self.at(stamp_s), camera, self.local(pose), rgb)
        return poses.compose(np.eye(3), self.origin) @ found

    def tour(self) -> list[int]:
        """A short order in which to visit its poses."""
        return tour(self.poses, self.depth_ahead())

    def depth_ahead(self) -> float:
        """How far from the first camera most of the scene is."""
        means = self.splats.means[::16].cpu().numpy()
        return float(np.median(np.linalg.norm(means - self.local(self.poses[0])[:3, 3], axis=1)))

"""Finds the pose from which fixed splats look most like a photo."""

import cv2
import numpy as np
import torch
from scipy.optimize import minimize
from torch.nn.functional import avg_pool2d

from amodal_recon.geometry import poses
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.priors.views import View
from amodal_recon.scenes.splats.model import Render, Splats, rasterise
from amodal_recon.scenes.splats.nudges import Nudge

LEVELS = ((16, 8), (4, 8), (1, 12))  # pixels pooled, and renders
SMOOTH = 0.05  # a difference below this counts by its square


@torch.no_grad()
def look(splats: Splats, camera: Camera, pose: Array) -> Render:
    return rasterise(splats, camera, torch.tensor(poses.invert(pose)))


def rendered_view(splats: Splats, camera: Camera, pose: Array) -> View:
    """Without depth where the splats are mostly clear."""
    render = look(splats, camera, pose)
    depth = render.depth.where(render.alpha > 0.5, torch.nan).cpu().numpy()
    return View("", render.rgb(), camera, pose, depth, render.alpha.cpu().numpy())


def aligned(splats: Splats, camera: Camera, pose: Array, rgb: Array) -> Array:
    """From coarse to fine. The pose stays as it is if nothing is in view from it."""
    view = rendered_view(splats, camera, pose)
    if np.isfinite(view.depth).mean() < 0.02:
        return pose
    nudge, photo = Nudge(view), splats.means.new_tensor(rgb).permute(2, 0, 1) / 255

    def misfit(values: Array, pooled: int) -> tuple[float, Array]:
        nudge.pixels = torch.tensor(values * pooled, requires_grad=True)
        render = rasterise(splats, camera, nudge.view())
        differences = avg_pool2d(render.colour - render.alpha * photo, pooled)
        loss = (differences.square() + SMOOTH**2).sqrt().mean() * 100
        return loss.item(), pooled * torch.autograd.grad(loss, nudge.pixels)[0].numpy()

    best = np.zeros(6)
    for pooled, renders in LEVELS:
        options = {"maxfun": renders}
        found = minimize(misfit, best / pooled, (pooled,), "L-BFGS-B", True, options=options)
        best = found.x * pooled
    nudge.pixels = torch.tensor(best)
    return nudge.pose()


def fit_psnr(splats: Splats, view: View) -> float:
    return round(cv2.PSNR(look(splats, view.camera, view.pose).rgb(), view.rgb), 2)

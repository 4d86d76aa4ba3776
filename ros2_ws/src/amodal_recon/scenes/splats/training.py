"""Fits splats, and the poses of their views, to images."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from amodal_recon.jit import Array
from amodal_recon.priors.views import View
from amodal_recon.scenes.splats.losses import colour_loss, depth_loss
from amodal_recon.scenes.splats.model import Splats, rasterise, splat_device
from amodal_recon.scenes.splats.nudges import Nudge

# Adam's first rates. Means move in pixels of the nearest view, and so do poses.
RATES = {"means": 0.05, "quaternions": 0.005, "log_scales": 0.01, "logits": 0.05, "harmonics": 0.01}
POSE_RATE, LAST_SHARE = 0.01, 0.1
SHINE = 0.1  # the rate of higher harmonics, as a share of the first's
DEPTH_WEIGHT = 0.5


class Target:
    """A view to fit, with its inverse depth as a prior unless it is made up."""

    def __init__(self, view: View, with_depth: bool) -> None:
        self.view, self.nudge, device = view, Nudge(view), splat_device()
        self._levels = torch.tensor(view.rgb, device=device).permute(2, 0, 1).contiguous()
        self._nearness = torch.tensor(1 / view.depth, device=device) if with_depth else None

    def loss(self, splats: Splats) -> Tensor:
        render = rasterise(splats, self.view.camera, self.nudge.view())
        loss = colour_loss(render.colour, self._levels / 255)
        if self._nearness is None:
            return loss
        nearness = (render.alpha + 1e-3) / (render.weighted_depth + 1e-3 / self._nearness)
        return loss + DEPTH_WEIGHT * depth_loss(nearness, self._nearness)

    def refined(self) -> View:
        return replace(self.view, pose=self.nudge.pose())


class Trainer:
    def __init__(self, splats: Splats, targets: Sequence[Target], refine_poses: bool) -> None:
        start = splats.to(splat_device())
        pixels = [
            (start.means - start.means.new_tensor(view.position)).norm(dim=1) / view.camera.fx
            for view in (target.view for target in targets)
        ]
        self._origins, self._pixel = start.means, torch.stack(pixels).amin(0)[:, None]
        self._shares = torch.full_like(start.harmonics[0], SHINE)
        self._shares[0] = 1
        own = start._replace(means=0 * start.means, harmonics=start.harmonics / self._shares)
        self._own = Splats(*(each.clone().requires_grad_() for each in own))
        groups = [
            {"params": [each], "lr": RATES[name]} for name, each in self._own._asdict().items()
        ]
        nudges = [target.nudge.pixels for target in targets]
        groups.append({"params": nudges, "lr": POSE_RATE * refine_poses})
        self._adam = torch.optim.Adam(groups, eps=1e-15, fused=torch.__version__ >= "2.4")
        self._rates, self._values = [group["lr"] for group in groups], [*self._own, *nudges]

    def splats(self) -> Splats:
        means = torch.addcmul(self._origins, self._own.means, self._pixel)
        return self._own._replace(means=means, harmonics=self._own.harmonics * self._shares)

    def step(self, weighted: Sequence[tuple[Target, float]], share_done: float) -> None:
        splats = self.splats()
        torch.stack([weight * target.loss(splats) for target, weight in weighted]).sum().backward()
        for group, rate in zip(self._adam.param_groups, self._rates, strict=True):
            group["lr"] = rate * LAST_SHARE**share_done
        self._adam.step()
        self._adam.zero_grad()

    def state(self) -> dict[str, Array]:
        return {
            f"{number}.{name}": np.asarray(tensor.detach().cpu())
            for number, value in enumerate(self._values)
            for name, tensor in {"value": value, **self._adam.state.get(value, {})}.items()
        }

    @torch.no_grad()
    def restore(self, state: dict[str, Array]) -> None:
        for key, array in state.items():
            number, name = key.split(".")
            value = self._values[int(number)]
            if name == "value":
                value.copy_(torch.tensor(array))
            else:
                self._adam.state[value][name] = torch.tensor(array, device=value.device)

"""Fits splats, and the poses of their views, to images."""

import time
import zlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from amodal_recon.jit import Array
from amodal_recon.priors.filling import filled_depth
from amodal_recon.priors.views import View
from amodal_recon.progress import Advance
from amodal_recon.scenes.checkpoints import Checkpoint
from amodal_recon.scenes.splats.losses import colour_loss, depth_loss
from amodal_recon.scenes.splats.model import Splats, joined, rasterise, splat_device
from amodal_recon.scenes.splats.nudges import Nudge

# Adam's first rates. Means move in pixels of the nearest view, and so do poses.
RATES = {"means": 0.05, "quaternions": 0.005, "log_scales": 0.03, "logits": 0.05, "harmonics": 0.01}
POSE_RATE, LAST_SHARE = 0.01, 0.1
SHINE = 0.1  # the rate of higher harmonics, as a share of the first's
HASTE = 4.0  # of the rates of parts that only one view shows, which get few steps
DEPTH_WEIGHT, LEAST_PX = 0.5, 0.3
KEEP_EVERY_S = 20.0


class Target:
    """A view to fit, within a mask; it shows the trainer's first part, and perhaps another."""

    def __init__(
        self,
        view: View,
        with_depth: bool = False,
        mask: Array | None = None,
        part: int = 0,
        weight: float = 1.0,
    ) -> None:
        self.view, self.part, self.nudge, device = view, part, Nudge(view), splat_device()
        self.weight = weight
        self._levels = torch.tensor(view.rgb, device=device).permute(2, 0, 1).contiguous()
        self._nearness = (
            torch.tensor(1 / filled_depth(view.depth), device=device) if with_depth else None
        )
        self._mask = None if mask is None else torch.tensor(mask, device=device)

    def loss(self, splats: Splats) -> Tensor:
        render, photo = rasterise(splats, self.view.camera, self.nudge.view()), self._levels / 255
        colour = (
            render.colour if self._mask is None else photo.lerp(render.colour, self._mask.float())
        )
        loss = colour_loss(colour, photo)
        if self._nearness is None:
            return loss
        nearness = (render.alpha + 1e-3) / (render.weighted_depth + 1e-3 / self._nearness)
        return loss + DEPTH_WEIGHT * depth_loss(nearness, self._nearness)

    def refined(self) -> View:
        return replace(self.view, pose=self.nudge.pose())


class _Part:
    """Splats in the units in which they are optimised."""

    def __init__(self, splats: Splats, views: Sequence[View]) -> None:
        start = splats.to(splat_device())
        self._origins, self._pixel = start.means, torch.full_like(start.logits, torch.inf)[:, None]
        for view in views:
            apart = (start.means - start.means.new_tensor(view.position)).norm(dim=1, keepdim=True)
            self._pixel = self._pixel.minimum(apart / view.camera.fx)
        self._shares = start.harmonics.new_full(start.harmonics.shape[1:], SHINE)
        self._shares[0] = 1
        own = start._replace(means=0 * start.means, harmonics=start.harmonics / self._shares)
        self.fingerprint = zlib.crc32(start.means.cpu().numpy().tobytes())
        self.own = Splats(*(each.clone().requires_grad_() for each in own))

    def splats(self) -> Splats:
        means = torch.addcmul(self._origins, self.own.means, self._pixel)
        return self.own._replace(means=means, harmonics=self.own.harmonics * self._shares)

    @torch.no_grad()
    def keep_size(self) -> None:
        """Specks and needles look right only from where, and at the size that, they were fitted."""
        self.own.log_scales.clamp_(min=(LEAST_PX * self._pixel).log())


class Trainer:
    def __init__(self, parts: Sequence[Splats], real: Sequence[Target], refine_poses: bool) -> None:
        self._real = real
        self._parts = [_Part(part, [each.view for each in real]) for part in parts]
        groups = [
            {"params": [getattr(part.own, name) for part in some], "lr": haste * rate}
            for some, haste in ((self._parts[:1], 1), (self._parts[1:], HASTE))
            for name, rate in RATES.items()
            if some
        ]
        nudges = [target.nudge.pixels for target in real]
        groups.append({"params": nudges, "lr": POSE_RATE * refine_poses})
        self._adam = torch.optim.Adam(groups, eps=1e-15, fused=torch.__version__ >= "2.4")
        self._rates = [group["lr"] for group in self._adam.param_groups]
        self._values = [value for group in self._adam.param_groups for value in group["params"]]

    def parts(self) -> list[Splats]:
        return [part.splats().to(splat_device()) for part in self._parts]

    def fit(
        self,
        made_up: Sequence[Target],
        steps: int,
        checkpoint: Checkpoint,
        name: str,
        advance: Advance,
    ) -> None:
        """Each step takes a real view and a made-up one."""
        state, start = checkpoint.get(name), np.array([part.fingerprint for part in self._parts])
        # On a GPU or other threads, what came before need not repeat to the last bit.
        state = state if np.array_equal(state.pop("start", ()), start) else {}
        first, kept_s = int(state.pop("step", 0)), time.monotonic()
        self._restore(state)
        for step in range(first, steps):
            batch = [_in_turn(targets, step) for targets in (self._real, made_up) if targets]
            self._step(batch, step / steps)
            if step + 1 == steps or time.monotonic() > kept_s + KEEP_EVERY_S:
                checkpoint.keep(name, self._state() | {"step": np.array(step + 1), "start": start})
                kept_s = time.monotonic()
            advance(step + 1, steps)

    def _step(self, batch: Sequence[Target], share_done: float) -> None:
        common, losses = self._parts[0].splats(), []
        for number, target in enumerate(batch):
            shown = common
            if target.part:  # Adam would make much of a made-up view's faint pull on it
                own = self._parts[target.part].splats()
                shown = joined([common, own.to(own.means.device) if number else own])
            losses.append(target.weight * target.loss(shown))
        torch.stack(losses).sum().backward()
        for group, rate in zip(self._adam.param_groups, self._rates, strict=True):
            group["lr"] = rate * LAST_SHARE**share_done
        self._adam.step()
        self._adam.zero_grad()
        for part in {0, batch[0].part}:
            self._parts[part].keep_size()

    def _state(self) -> dict[str, Array]:
        return {
            f"{number}.{name}": np.asarray(tensor.detach().cpu())
            for number, value in enumerate(self._values)
            for name, tensor in {"value": value, **self._adam.state.get(value, {})}.items()
        }

    @torch.no_grad()
    def _restore(self, state: dict[str, Array]) -> None:
        for key, array in state.items():
            number, name = key.split(".")
            value = self._values[int(number)]
            if name == "value":
                value.copy_(torch.tensor(array))
            else:
                self._adam.state[value][name] = torch.tensor(array, device=value.device)


def _in_turn(targets: Sequence[Target], step: int) -> Target:
    """Each once in a round, in an order that depends on the round alone."""
    rounds, place = divmod(step, len(targets))
    return targets[np.random.default_rng(rounds).permutation(len(targets))[place]]

"""Rectified flow, from noise at t = 1 to data at t = 0."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional

from amodal_recon.completion.volfill.dit import Dit

SIGMA_MIN = 1e-5
DROPPED = 0.1  # of conditions in training, so that sampling can be guided


def sample(
    dit: Dit, noise: Tensor, visible: Tensor, tokens: Tensor | None, steps: int, guidance: float
) -> Iterator[Tensor]:
    """The state after each Euler step. The last is the sample."""
    state, memory = noise, None if tokens is None else dit.remember(tokens)
    for step in range(steps):
        t = noise.new_full((len(noise),), 1 - step / steps)
        velocity = dit(state, visible, t, memory).float()
        if guidance > 0:
            unconditioned = dit(state, torch.zeros_like(visible), t, None)
            velocity = (1 + guidance) * velocity - guidance * unconditioned.float()
        state = state - velocity / steps
        yield state


def loss(dit: Dit, latent: Tensor, visible: Tensor, tokens: Tensor | None) -> Tensor:
    """At logit-normal times, centred towards noise as TRELLIS's are."""
    noise = torch.randn_like(latent)
    t = (torch.randn_like(latent[:, :1, :1, :1, :1]) + 1).sigmoid()
    noisy = (1 - t) * latent + (SIGMA_MIN + (1 - SIGMA_MIN) * t) * noise
    kept = torch.rand_like(t) >= DROPPED
    memory = None if tokens is None else dit.remember(tokens * kept[..., 0, 0])
    velocity = dit(noisy, visible * kept, t.flatten(), memory)
    return functional.mse_loss(velocity, (1 - SIGMA_MIN) * noise - latent)

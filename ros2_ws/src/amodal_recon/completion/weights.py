"""Checking and storing the weights of a torch network."""

from pathlib import Path

import torch
from torch import Tensor, nn

from amodal_recon.errors import InputError
from amodal_recon.jit import Array


def uncalibrated() -> Tensor:
    """The slope and offset that change nothing."""
    return torch.tensor([1.0, 0.0])


def calibrated(logits: Tensor, calibration: Tensor) -> Tensor:
    """Probabilities, given a slope and an offset."""
    return (logits * calibration[0]).add_(calibration[1]).sigmoid_()


def adopt(network: nn.Module, state: dict[str, Tensor], source: Path) -> None:
    """Make these tensors the network's own, ready to run, if they are exactly what it needs."""
    needed = network.state_dict()
    for name in sorted(needed.keys() | state.keys()):
        wanted, found = (
            list(tensors[name].shape) if isinstance(tensors.get(name), Tensor) else "no tensor"
            for tensors in (needed, state)
        )
        if wanted != found:
            raise InputError(
                f"The weights in {source} do not fit the network, which needs {wanted} as {name} "
                f"and finds {found}: give weights that were made for this completer."
            )
        if not state[name].isfinite().all():
            raise InputError(f"The weights in {source} are not finite: fetch or train them again.")
    network.load_state_dict({k: v.to(needed[k].dtype) for k, v in state.items()}, assign=True)
    network.eval()


def halved(network: nn.Module) -> dict[str, Array]:
    """Its state, with the large tensors in half precision."""
    return {
        name: (value.half() if value.numel() > 2000 else value).cpu().contiguous().numpy()
        for name, value in network.state_dict().items()
    }

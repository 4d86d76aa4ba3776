"""Other projects' checkpoints: found in a folder or on the hub, and read without running them."""

import pickle
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from amodal_recon.errors import InputError


def require(purpose: str, remedy: str, *modules: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise InputError(f"{purpose} needs {' and '.join(missing)}: {remedy}")


def download(repository: str, name: str) -> Path:
    """From Hugging Face, or from its cache on this computer."""
    require(f"Downloading {repository}", "pip install huggingface_hub", "huggingface_hub")
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, name))
    except Exception as error:  # its errors have no common base
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot get {name} of {repository} from Hugging Face ({cause}): download it "
            "elsewhere, and give its folder with --weights."
        ) from None


def read_checkpoint(path: Path) -> dict[str, Any]:
    """A torch file of tensors and plain values, mapped into memory."""
    try:
        contents = torch.load(path, "cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise InputError(f"{path} holds more than tensors, so it was not opened.") from None
    except (OSError, RuntimeError, EOFError, ValueError):
        raise InputError(
            f"{path} is missing, cut short or no checkpoint: fetch it again."
        ) from None
    if not isinstance(contents, dict):
        raise InputError(f"{path} is not a checkpoint of named tensors.")
    return contents

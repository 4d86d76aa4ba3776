"""Other projects' checkpoints: found in a folder or on the hub, and read without running them."""

import pickle
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import torch

from amodal_recon.errors import InputError


class Unavailable(InputError):
    """A model's code or weights are not here, as opposed to damaged."""


def require(purpose: str, remedy: str, *modules: str) -> None:
    if missing := [name for name in modules if not find_spec(name)]:
        raise Unavailable(f"{purpose} needs {' and '.join(missing)}: {remedy}")


def download(repository: str, name: str | None, cached_only: bool = False) -> Path:
    """One file or all, from Hugging Face or from its cache on this computer."""
    require(f"Downloading {repository}", "pip install huggingface_hub", "huggingface_hub")
    from huggingface_hub import hf_hub_download, snapshot_download

    try:
        if not name:
            return Path(snapshot_download(repository, local_files_only=cached_only))
        return Path(hf_hub_download(repository, name, local_files_only=cached_only))
    except Exception as error:  # its errors have no common base
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise Unavailable(
            f"Cannot get {name or 'the files'} of {repository} from Hugging Face ({cause}): "
            "download it elsewhere, and give its folder with --weights."
        ) from None


class Shelf(NamedTuple):
    """Where models are looked for: in `folder`/NAME, else in the hub's cache, else on the hub."""

    folder: Path | None = None
    may_download: bool = True

    def find(self, repository: str, *files: str) -> Path:
        """The folder that holds all of these files of a model."""
        return self._own(repository, *files) or next(
            iter({download(repository, name, not self.may_download).parent for name in files})
        )

    def find_whole(self, repository: str, index: str) -> Path:
        return self._own(repository, index) or download(repository, None, not self.may_download)

    def _own(self, repository: str, *files: str) -> Path | None:
        own = self.folder / repository.partition("/")[2] if self.folder else None
        return own if own and all((own / name).is_file() for name in files) else None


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

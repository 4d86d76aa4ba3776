"""What an interrupted build has done so far."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

import numpy as np

from amodal_recon.errors import InputError
from amodal_recon.files import read_arrays, write_arrays
from amodal_recon.geometry.cameras import Camera
from amodal_recon.jit import Array
from amodal_recon.priors.views import View

FORMAT, VERSION = "scene checkpoint", 1
FOLDER, SUFFIX = "checkpoint", ".part.safetensors"
_IMAGES = "rgb", "pose", "depth", "confidence"


class Checkpoint:
    """Named parts, in a scene's folder. Those of other settings or inputs are not seen."""

    def __init__(self, scene: Path, settings: Sequence[str], inputs: Sequence[Any]) -> None:
        """`inputs` are arrays, or dataclasses of arrays and plain values."""
        digest = hashlib.sha256(json.dumps(settings).encode())
        for value in (v for each in inputs for v in getattr(each, "__dict__", {0: each}).values()):
            digest.update(
                value.tobytes() if isinstance(value, np.ndarray) else ascii(value).encode()
            )
        self._folder, self._digest = scene / FOLDER, digest.hexdigest()
        self.notices: list[str] = []

    def _read(self, name: str) -> tuple[dict[str, Array], dict[str, Any]]:
        with suppress(InputError):
            arrays, facts = read_arrays(self._folder / (name + SUFFIX), FORMAT, VERSION)
            if facts.get("inputs") == self._digest:
                self.notices = ["An interrupted build was resumed from its checkpoint."]
                return arrays, facts
        return {}, {}

    def get(self, name: str) -> dict[str, Array]:
        """Empty if there is none."""
        return self._read(name)[0]

    def keep(self, name: str, arrays: dict[str, Array], **facts: Any) -> None:
        plain = {key: np.require(array, requirements="C") for key, array in arrays.items()}
        facts["inputs"] = self._digest
        write_arrays(self._folder / (name + SUFFIX), FORMAT, VERSION, plain, facts)

    def views(self) -> list[View]:
        arrays, facts = self._read("views")
        return [
            View(name, camera=Camera(*camera), **{key: arrays[f"{i}.{key}"] for key in _IMAGES})
            for i, (name, camera) in enumerate(facts.get("views", ()))
        ]

    def keep_views(self, views: Sequence[View]) -> None:
        arrays = {
            f"{i}.{key}": getattr(view, key) for i, view in enumerate(views) for key in _IMAGES
        }
        self.keep("views", arrays, views=[(view.name, astuple(view.camera)) for view in views])

    def discard(self) -> None:
        for part in self._folder.glob(f"*{SUFFIX}"):
            part.unlink()
        with suppress(OSError):  # it holds something else
            self._folder.rmdir()

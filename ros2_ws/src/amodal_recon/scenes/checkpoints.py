"""What an interrupted build has done so far."""

import hashlib
from contextlib import suppress
from pathlib import Path

from amodal_recon.errors import InputError
from amodal_recon.files import read_arrays, write_arrays
from amodal_recon.jit import Array

FORMAT, VERSION = "scene checkpoint", 1
FOLDER = "checkpoint"


class Checkpoint:
    """Named parts, in a scene's folder. Those of other inputs or settings are not seen."""

    def __init__(self, scene: Path, *inputs: bytes) -> None:
        digest = hashlib.sha256()
        for each in inputs:
            digest.update(each)
        self._folder, self._digest = scene / FOLDER, digest.hexdigest()
        self.was_used = False

    def get(self, name: str) -> dict[str, Array]:
        """Empty if there is none."""
        with suppress(InputError):
            arrays, facts = read_arrays(self._folder / f"{name}.safetensors", FORMAT, VERSION)
            if facts.get("inputs") == self._digest:
                self.was_used = True
                return arrays
        return {}

    def keep(self, name: str, arrays: dict[str, Array]) -> None:
        plain = {key: array.copy(order="C") if array.ndim else array for key, array in arrays.items()}
        path = self._folder / f"{name}.safetensors"
        write_arrays(path, FORMAT, VERSION, plain, {"inputs": self._digest})

    def discard(self, *names: str) -> None:
        for name in names:
            (self._folder / f"{name}.safetensors").unlink(missing_ok=True)
        with suppress(OSError):  # it holds something else
            self._folder.rmdir()

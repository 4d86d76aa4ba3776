"""Finds the weights that ship with the package."""

import sys
from pathlib import Path

from amodal_recon.errors import InputError


def shipped_weights(completer: str) -> Path:
    """In the checkout, or under `share/` of the prefix that pip or colcon installed into."""
    package, name = Path(__file__).resolve().parents[1], f"{completer}.safetensors"
    prefixes = [*package.parents, Path(sys.prefix)]
    folders = [prefix / "share" / package.name / "models" for prefix in prefixes]
    if package.parent.parent.name == "ros2_ws":
        folders.insert(0, package.parents[2] / "models")
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    raise InputError(f"This install lacks models/{name}: reinstall, or use --completer none.")

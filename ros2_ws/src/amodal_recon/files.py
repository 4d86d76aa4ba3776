"""Writing files so that they appear whole or not at all, and tensors with a format version."""

import fcntl
import json
import math
import os
import secrets
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save_file

from amodal_recon.errors import InputError
from amodal_recon.jit import Array

READ_VALUES = 1 << 19
ABANDONED_S = 10.0  # a younger scratch folder may be about to be claimed
Make = Callable[[str, tuple[int, ...], Any], Array]  # from a name, a shape and a type
_unfinished: dict[Path, bool] = {}  # scratch folders, and whether each one's parent is new


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files and folders move into `folder` only if the block succeeds."""
    scratch = folder / f".unfinished-{secrets.token_hex(6)}"
    _unfinished[scratch], held = not folder.exists(), ExitStack()
    try:
        try:
            _sweep(folder)
            scratch.mkdir(parents=True)
            held.enter_context(_claimed(scratch))
        except OSError as error:
            raise InputError(f"Cannot write to the folder {folder}: {error.strerror}.") from None
        yield scratch
        files = list(scratch.iterdir())
        for file in files:
            if (folder / file.name).is_dir() and not file.is_dir():
                raise InputError(f"{folder / file.name} is a folder: move it, or write elsewhere.")
        for file in filter(Path.is_file, scratch.rglob("*")):
            with file.open("rb") as written:
                os.fsync(written.fileno())
        with _uninterrupted():
            for file in files:
                if file.is_dir() and (folder / file.name).exists():
                    (folder / file.name).replace(scratch / f".old-{file.name}")
                file.replace(folder / file.name)
    finally:
        _discard(scratch)
        held.close()


@contextmanager
def _claimed(scratch: Path) -> Iterator[bool]:
    """Whether no other process, living, has it. Some network drives cannot tell."""
    handle, is_ours = os.open(scratch, os.O_RDONLY), False
    with suppress(OSError):
        fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        is_ours = True
    try:
        yield is_ours
    finally:
        os.close(handle)


def _sweep(folder: Path) -> None:
    """Remove what killed runs left, which would fill a robot's disk in time."""
    for scratch in folder.glob(".unfinished-" + "[0-9a-f]" * 12):
        with suppress(OSError):
            if time.time() - scratch.stat().st_mtime > ABANDONED_S:
                with _claimed(scratch) as is_abandoned:
                    if is_abandoned:
                        shutil.rmtree(scratch)


def _discard(scratch: Path) -> None:
    shutil.rmtree(scratch, ignore_errors=True)
    if _unfinished.pop(scratch, False):
        with suppress(OSError):  # it holds finished files
            scratch.parent.rmdir()


def discard_unfinished() -> None:
    """For a process that is about to end without leaving its `staged` blocks."""
    for scratch in reversed(list(_unfinished)):
        _discard(scratch)


@contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and termination, so that old and new files are never left mixed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    caught: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: caught.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        if caught:
            signal.raise_signal(caught[0])


def write_arrays(
    path: Path, kind: str, version: int, arrays: dict[str, Array], facts: dict[str, Any]
) -> None:
    """Save contiguous arrays as safetensors, a format that holds no code."""
    header = json.dumps({"format": kind, "version": version, **facts})
    with staged(path.parent) as scratch:
        file = scratch / path.name
        file.touch()
        mode = file.stat().st_mode  # the library would leave it private
        try:  # unlike `save`, this lets other threads run
            save_file(arrays, file, {"amodal_recon": header})
        except SafetensorError as error:
            raise InputError(f"Cannot write {path.name}: {error}") from None
        file.chmod(mode)


def _read_array(file: Any, name: str, make: Make) -> Array:
    """A few rows at a time, since no other thread runs during a read."""
    rows = file.get_slice(name)
    count, *shape = rows.get_shape() or [0]
    step = max(READ_VALUES // max(math.prod(shape), 1), 1)
    if not count:
        return file.get_tensor(name)
    array = make(name, (count, *shape), rows[:1].dtype)
    for start in range(0, count, step):
        array[start : start + step] = rows[start : min(start + step, count)]
    return array


def read_arrays(
    path: Path, kind: str, version: int, make: Make = lambda _, *layout: np.empty(*layout)
) -> tuple[dict[str, Array], dict[str, Any]]:
    """`make` gives the memory that an array with rows is read into."""
    try:
        with safe_open(path, "numpy") as file:
            facts = json.loads((file.metadata() or {})["amodal_recon"])
            if facts["format"] != kind:
                raise InputError(f"{path} is a {facts['format']} file, not a {kind} file.")
            if facts["version"] > version:
                raise InputError(f"{path} was written by a newer release: upgrade amodal_recon.")
            return {name: _read_array(file, name, make) for name in file.keys()}, facts  # noqa: SIM118
    except OSError:
        raise InputError(f"There is no readable {kind} file at {path}.") from None
    except (SafetensorError, KeyError, TypeError, ValueError):
        raise InputError(f"{path} is not a {kind} file, or is cut short.") from None

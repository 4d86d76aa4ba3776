"""Keeps compiled kernels between runs, also where the install or the home is read-only."""

import hashlib
import logging
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching

_HOME = Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"))  # noqa: PTH111
FOLDER = Path(numba.config.CACHE_DIR or _HOME / "amodal_recon") / (
    f"{sys.implementation.cache_tag}-numba-{numba.__version__}"
)
_SOURCES = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from (amodal_recon[\w.]*) import (\w*)", re.MULTILINE)


@cache
def _digest(module: str) -> str:
    """A hash of a module's source and of all of ours that it imports; empty if it is no module."""
    path = _SOURCES.joinpath(*module.split(".")).with_suffix(".py")
    if not path.is_file():
        return ""
    source = path.read_text("utf-8")
    imported = [_digest(a) or _digest(f"{a}.{b}") for a, b in _IMPORT.findall(source)]
    return hashlib.sha256("".join([source, *imported]).encode()).hexdigest()[:16]


def can_gain(module: str) -> bool:
    """Whether none of a module's kernels are kept yet, and they can be."""
    existing = next(folder for folder in (FOLDER, *FOLDER.parents) if os.access(folder, os.F_OK))
    return os.access(existing, os.W_OK) and not (FOLDER / _digest(module)).exists()


class _Locator(caching._CacheLocator):  # type: ignore[misc]
    """Numba misses edits to a callee in another file, so each state of the source has a folder."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._module, self._py_file = function.__module__, function.__code__.co_filename

    @classmethod
    def from_function(cls, function: Callable[..., Any], _file: str) -> "_Locator":
        return cls(function)

    def get_cache_path(self) -> str:
        return str(FOLDER / self.get_source_stamp())

    def get_source_stamp(self) -> str:
        return _digest(self._module)

    def get_disambiguator(self) -> str:
        return ""


class _Entries(caching.CompileResultCacheImpl):  # type: ignore[misc]
    _locator_classes = (_Locator,)


class KernelCache(caching.FunctionCache):  # type: ignore[misc]
    """Numba's own refuses a folder that it cannot write to, even to read from it."""

    _impl_class = _Entries

    def load_overload(self, types: Any, context: Any) -> Any:
        try:
            found = super().load_overload(types, context)
        except Exception:  # unreadable, or cut short by a loss of power
            return None
        # Two processes that compile it for different types at once may number their files alike.
        return found if found and found.signature.args == types else None

    def save_overload(self, *arguments: Any) -> None:
        try:
            try:
                super().save_overload(*arguments)
            except Exception:  # its index may be what is damaged
                self.flush()
                super().save_overload(*arguments)
        except OSError:
            _say_unwritable()


@cache
def _say_unwritable() -> None:
    logging.getLogger(__name__).warning(
        "Compiled kernels cannot be kept in %s, so each start is slow: set NUMBA_CACHE_DIR to a "
        "folder that can be written.",
        FOLDER,
    )

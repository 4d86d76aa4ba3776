"""How long work tells of its progress."""

from collections.abc import Callable

Progress = Callable[[str, int, int], None]  # stage, done, total
Advance = Callable[[int, int], None]  # the same, within one stage


def no_progress(stage: str, done: int, total: int) -> None:
    pass

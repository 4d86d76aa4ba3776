"""The `amodal-recon` executable: its parser, its signals, and how it ends."""

import functools
import inspect
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Any

import typer

from amodal_recon.cli import commands as c
from amodal_recon.errors import InputError, printable

MAPPING = c.demo, c.replay, c.complete
COMMANDS = *MAPPING, c.inspect, c.fit, c.scene, c.scene4d, c.splats, c.render, c.view, c.train


def make_app(words: Sequence[str]) -> typer.Typer:
    """Only a command that is among the words gets its options, which take time to define."""
    app = typer.Typer(
        help="Map what a robot sees, and what it cannot see.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    for command in COMMANDS:
        name = command.__name__
        app.command(name, help=command.__doc__)(_whole(command) if name in words else lambda: None)
    return app


def _whole(command: Callable[..., None]) -> Callable[..., None]:
    from amodal_recon.cli.options import with_settings
    from amodal_recon.cli.start import start

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        start(makes_a_map=command in MAPPING)
        command(**arguments)

    return with_settings(run) if "settings" in inspect.signature(command).parameters else run


def _stop(number: int, _frame: object) -> None:
    """No exception is raised: in torch's import or Numba's loader, it can abort or be lost."""
    if files := sys.modules.get("amodal_recon.files"):
        getattr(files, "discard_unfinished", lambda: None)()  # unless it is still being imported
    if sys.stderr.isatty():
        os.write(2, b"\x1b[?25h\n")  # the cursor, which a progress bar hides
    os._exit(128 + number)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    try:
        make_app(sys.argv[1:])()
    except (InputError, OSError) as error:
        sys.exit(f"Error: {printable(str(error))}")
    except MemoryError:
        sys.exit("Error: Out of memory: raise --voxel-size, or lower --max-range or --duration.")
    except SystemExit as end:
        if end.code or c.train.__name__ in sys.argv:  # it may have processes to end
            raise
        sys.stdout.flush()
        os._exit(0)  # taking the libraries apart takes up to a second

"""Makes an option of every setting."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from amodal_recon import settings as models


def _option(name: str, kind: Any, description: str, **more: Any) -> inspect.Parameter:
    option = typer.Option(help=description, show_default=False, rich_help_panel="Settings", **more)
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=Annotated[kind, option]
    )


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `settings` parameter by --config and an option for each setting."""
    model = getattr(models, inspect.signature(command).parameters["settings"].annotation)
    options = [_option("config", Path | None, "A YAML file of settings; options override it.")]
    own = [p for p in inspect.signature(command).parameters.values() if p.name != "settings"]
    fields = {k: model.model_fields[k] for k in model.own_names() if k not in (p.name for p in own)}
    for name, field in fields.items():
        if field.annotation in (bool, bool | None):
            options.append(_option(name, bool | None, model.describe(name)))
        elif field.annotation == tuple[float, float, float] | None:
            words = tuple[str, str, str] | None
            options.append(_option(name, words, model.describe(name), metavar="X Y Z"))
        else:  # as text, so that a wrong value gets the same message as it does in a file
            options.append(_option(name, str | None, model.describe(name), metavar="VALUE"))

    @functools.wraps(command)
    def run(config: Path | None, **arguments: Any) -> None:
        given = {name: arguments.pop(name) for name in fields}
        given = {name: value for name, value in given.items() if value is not None}
        settings = model.from_file(config, **given) if config else model(**given)
        command(settings=settings, **arguments)

    run.__signature__ = inspect.Signature([*own, *options])  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in (*own, *options)}
    return run

"""Settings and calibrations as people type them, and as OpenCV saves them."""

import re
from pathlib import Path
from typing import Any

import yaml

from amodal_recon.errors import InputError

MAX_BYTES = 1 << 20
# OpenCV's own marks; and title lines, but not what may be a setting without its colon.
_SETTING = rb"[ \t]*[a-z_-]+([ \t]*=|[ \t,;]+\S+\s*\n)"
_FOREIGN = re.compile(rb"\A(%YAML:.*\n|(?!" + _SETTING + rb")[^:{\n\0]*\n)+|!!opencv-matrix")


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> dict[Any, Any]:
        """Names lose their case, and none may stand twice."""
        values: dict[str, Any] = {}
        for key, value in node.value:
            if (name := str(key.value).lower().replace("-", "_")) in values:
                raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
            values[name] = self.construct_object(value, deep)
        return values


def read_yaml(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over a megabyte, so it is not the YAML file wanted.")
        if not (data := path.read_bytes().replace(b"\xc2\xa0", b" ")).strip():
            raise InputError(f"{path} is empty.")
        text = _FOREIGN.sub(lambda found: b"\n" * found[0].count(b"\n"), data)
        values = yaml.load(text.expandtabs(), _Loader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict) and re.search(rb"(?m)^\s*\w", data):
        raise InputError(f"{path} should hold `name: value` lines, from line 1 on.")
    return values if isinstance(values, dict) else {}

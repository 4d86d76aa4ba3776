"""Installs the suite into a colcon workspace, and leaves the robot's own Python as it is.

With ROS sourced, from the workspace's root: python3 src/amodal_recon/install_on_robot.py
"""

import ast
import re
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

VENV = Path(".amodal_venv")
LEAST_NUMPY = (1, 26)
COMPILE = """
from amodal_recon.live.warming import warm_fitter, warm_mapper
print("Compiling kernels")
warm_mapper()
warm_fitter()
"""


def requirements(found: dict[str, str]) -> list[str]:
    """What pip is to install, given the versions of torch, cv2 and numpy that the robot has."""
    setup = ast.parse(Path(__file__).with_name("setup.py").read_text())
    (listed,) = (
        ast.literal_eval(part.value)
        for part in ast.walk(setup)
        if isinstance(part, ast.keyword) and part.arg == "install_requires"
    )
    kept = tuple("opencv" if name == "cv2" else name for name in found)
    wanted = [line for line in listed if not line.startswith(kept)]
    if "numpy" in found:
        version = tuple(map(int, re.findall(r"\d+", found["numpy"])[:2]))
        # ROS and OpenCV were built for the robot's numpy: a 1.x may be raised, but not to 2.
        wanted.append(f"numpy=={found['numpy']}" if version >= LEAST_NUMPY else "numpy==1.26.*")
    return wanted


def main() -> None:
    names = [name for name in ("torch", "cv2", "numpy") if find_spec(name)]
    found = {name: import_module(name).__version__ for name in names}
    print("The robot has:", ", ".join(f"{name} {version}" for name, version in found.items()))
    python = str(VENV.absolute() / "bin/python")
    for words in (
        [sys.executable, "-m", "venv", "--system-site-packages", str(VENV)],
        [python, "-m", "pip", "install", *requirements(found)],
        # colcon writes its own Python into the executables, so it has to be this one.
        [python, "-m", "colcon", "build", "--packages-select", "amodal_recon"],
        ["bash", "-c", '. install/local_setup.bash && "$0" -c "$1"', python, COMPILE],
    ):
        if subprocess.run(words, check=False).returncode:
            sys.exit(f"Error: This step failed: {' '.join(words[:4])}")
    print("Done. Now: source install/setup.bash")


if __name__ == "__main__":
    main()

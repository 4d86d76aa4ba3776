"""Builds the two message types that no wheel ships, into this Python's environment."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TYPES = {
    "tf2_msgs": ("TFMessage", ["geometry_msgs/TransformStamped[] transforms"]),
    "map_msgs": (
        "OccupancyGridUpdate",
        [
            "std_msgs/Header header",
            "int32 x",
            "int32 y",
            "uint32 width",
            "uint32 height",
            "int8[] data",
        ],
    ),
}
MANIFEST = """<package format="3">
  <name>{}</name><version>0.0.0</version><description>Types for tests</description>
  <maintainer email="maintainers@example.com">amodal_recon maintainers</maintainer>
  <license>Apache-2.0</license>
  <buildtool_depend>ament_cmake</buildtool_depend>
  <member_of_group>rosidl_interface_packages</member_of_group>
  <export><build_type>ament_cmake</build_type></export>
</package>"""


def generate(package):
    message, fields = TYPES[package]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch)
        (source / "msg").mkdir()
        (source / f"msg/{message}.msg").write_text("\n".join(fields))
        (source / "package.xml").write_text(MANIFEST.format(package))
        shutil.copy(Path(__file__).with_name("CMakeLists.txt"), source)
        options = {
            "PACKAGE": package,
            "MESSAGE": message,
            "BUILD_TESTING": "OFF",
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_PREFIX_PATH": sys.prefix,
            "CMAKE_INSTALL_PREFIX": sys.prefix,
            "Python3_EXECUTABLE": sys.executable,
        }
        configure = ["-B", "build", "-G", "Ninja", *(f"-D{k}={v}" for k, v in options.items())]
        for words in (configure, ["--build", "build", "--target", "install"]):
            done = subprocess.run(
                ["cmake", *words],
                cwd=source,
                env={**os.environ, "PATH": path},
                capture_output=True,
                text=True,
            )
            if done.returncode:
                sys.exit(
                    f"{package} could not be built:\n{done.stdout[-2000:]}{done.stderr[-2000:]}"
                )


if __name__ == "__main__":
    with ThreadPoolExecutor() as pool:
        list(pool.map(generate, TYPES))

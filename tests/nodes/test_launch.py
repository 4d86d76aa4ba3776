"""The manual's launch commands. They need a sourced ROS with this package built, as on a robot."""

import os
import shutil
import signal
import subprocess

import pytest

from pages import commands
from waiting import until

pytestmark = pytest.mark.skipif(not shutil.which("ros2"), reason="needs `ros2 launch`")


def has(package):
    return not subprocess.run(["ros2", "pkg", "prefix", package], capture_output=True).returncode


@pytest.mark.parametrize(
    "words", [words for words in commands("ros2") if words[1] == "launch"], ids=" ".join
)
def test_it_starts_its_nodes(rig, tmp_path, words):
    import messages
    import robots
    from rig import Process

    if "completer:=volfill" in words or ("bag:=my_bag" in words and not has("ros2bag")):
        pytest.skip("needs VolFill's weights, or `ros2 bag`")
    bag = messages.write_bag(tmp_path / "bag", robots.mounts() + robots.motion() + robots.laser())
    words = [word.replace("~", str(tmp_path)).replace("my_bag", str(bag)) for word in words]
    if "rviz:=true" in words and not (has("rviz2") and os.environ.get("DISPLAY")):
        words.remove("rviz:=true")
    launch = Process(words, tmp_path / "launch.log", start_new_session=True)
    try:
        if words[3].startswith(("completer", "surface_fitter")):
            rig.wait_for(launch, words[3].removesuffix(".launch.py"))
            return
        rig.wait_for(launch, "mapper")
        if "simulate:=true" in words:
            until(lambda: rig.value("completions") > 1, 120)
        elif "bag.launch.py" not in words:
            rig.play(robots.mounts() + robots.motion() + robots.laser())
        if any(word.startswith("save_path") for word in words):
            until(lambda: rig.value("/scan fused"))
            (call,) = (words for words in commands("ros2") if words[1] == "service")
            assert "success=True" in subprocess.check_output(call, text=True, timeout=60)
        until(lambda: rig.value("/scan fused"), 60)
    finally:
        os.killpg(launch.popen.pid, signal.SIGINT)
        assert launch.popen.wait(120) == 0 and "Traceback" not in launch.log, launch.log

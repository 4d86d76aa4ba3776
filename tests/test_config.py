"""What ships beside the code: parameter files, Nav2's costmaps, launch files and the installer."""

import ast
import os
import re
import runpy
import textwrap
from pathlib import Path

import pytest
import yaml

from amodal_recon.live.settings import PARAMETERS
from amodal_recon.settings import FitSettings, SceneSettings, Settings, VideoSettings
from waiting import until

ROOT = Path(__file__).resolve().parents[1]
# Each of these was found in the source of rclpy 3.3 (Humble). Check there before adding one.
HUMBLE = {
    "rclpy": {"init", "shutdown", "task"},
    "rclpy.callback_groups": {"ReentrantCallbackGroup"},
    "rclpy.clock": {"Clock", "ClockType"},
    "rclpy.executors": {"SingleThreadedExecutor"},
    "rclpy.node": {"Node"},
    "rclpy.parameter": {"Parameter"},
    "rclpy.qos": {"DurabilityPolicy", "QoSProfile", "ReliabilityPolicy"},
    "rclpy.serialization": {"deserialize_message", "serialize_message"},
    "rclpy.signals": {"SignalHandlerOptions"},
}


def check_current(path, text):
    """After a change, `UPDATE_DOCS=1 pytest -k current` rewrites the generated files."""
    if os.environ.get("UPDATE_DOCS"):
        path.write_text(text)
    assert path.read_text() == text


def is_shared(model, name):
    return name in Settings.model_fields and model.describe(name) == Settings.describe(name)


def check_table(page, head, rows):
    prose, rule = (ROOT / page).read_text().partition(head)[0], "|---" * (head.count("|") - 1)
    check_current(ROOT / page, "\n".join([prose + head, rule + "|", *rows, ""]))


@pytest.mark.parametrize(
    ("model", "page"),
    [
        (Settings, "settings"),
        (FitSettings, "fitting"),
        (SceneSettings, "scenes"),
        (VideoSettings, "videos"),
    ],
)
def test_the_settings_pages_are_current(model, page):
    rows = [
        f"| `{name}` | {model.describe(name)} |"
        for name in model.own_names()
        if page in ("settings", "fitting") or not is_shared(model, name)
    ]
    check_table(f"docs/{page}.md", "| Setting | Meaning |", rows)


def test_the_nodes_page_is_current():
    rows = [
        f"| `{node}` | `{name}` | {model.describe(name)} |"
        for node, (model, names) in PARAMETERS.items()
        for name in names
        if not is_shared(model, name)
    ]
    check_table("docs/nodes.md", "| Node | Parameter | Meaning |", rows)


def test_the_defaults_file_is_current():
    lines = ['# Every parameter, at its default. Uncomment those that you change; "" means unset.']
    for node, (model, names) in PARAMETERS.items():
        lines += ["", f"/**/{node}:", "  ros__parameters:"]
        for name in names:
            field = model.model_fields[name]
            value = (
                '""'
                if field.default in (None, ())
                else yaml.safe_dump(field.default).split("\n")[0]
            )
            # ROS refuses an empty node.
            needed = (
                name in ("robot_radius", "completer", "sensors", "keyframes") or len(names) == 1
            )
            lines += [f"    ## {line}" for line in textwrap.wrap(field.description, 92)]
            lines.append(f"    {'' if needed else '# '}{name}: {value}")
    check_current(ROOT / "config/defaults.yaml", "\n".join([*lines, ""]))


def test_every_parameter_file_is_accepted_by_its_nodes(rig, tmp_path):
    defaults = ROOT / "config/defaults.yaml"
    (every := tmp_path / "every.yaml").write_text(
        re.sub("(?m)^    # ", "    ", defaults.read_text())
    )
    for file, nodes in ((every, PARAMETERS), (defaults, ["mapper"])):
        processes = [rig.start(node, "--params-file", file, wait=False) for node in nodes]
        for node, process in zip(nodes, processes, strict=True):
            until(lambda node=node: rig.said(node), 90)  # it speaks only once it has accepted them
            assert process.stop() == 0 and "parameter" not in process.log


@pytest.mark.parametrize("file", sorted((ROOT / "config/presets").iterdir()), ids=lambda f: f.stem)
def test_a_preset_holds_only_the_mappers_parameters(file):
    model, names = PARAMETERS["mapper"]
    for nodes, section in yaml.safe_load(file.read_text()).items():
        values = {k: v for k, v in section["ros__parameters"].items() if k != "use_sim_time"}
        assert nodes in ("/**", "/**/mapper") and set(values) <= set(names)
        model(**values)


def test_parameters_are_described_and_the_dds_profile_loads(rig, monkeypatch):
    from rcl_interfaces.srv import DescribeParameters, GetParameters

    monkeypatch.setenv(
        "FASTDDS_DEFAULT_PROFILES_FILE", str(ROOT / "config/fastdds_large_messages.xml")
    )
    mapper = rig.start(
        "mapper",
        "--params-file",
        ROOT / "config/presets/ouster.yaml",
        footprint=[1, 0, -1, 1, -1, -1],
    )
    names = list(PARAMETERS["mapper"][1])
    reply = rig.call("mapper/describe_parameters", DescribeParameters, names=names)
    assert len(reply.descriptors) == len(names) and all(d.description for d in reply.descriptors)
    assert (
        rig.call("mapper/get_parameters", GetParameters, names=["max_range"]).values[0].double_value
        == 30
    )
    maps = Path(f"/proc/{mapper.popen.pid}/maps").read_text().splitlines()
    spans = [line.split()[0].split("-") for line in maps if "/dev/shm/fast" in line]
    assert max(int(end, 16) - int(start, 16) for start, end in spans) >= 64 << 20


@pytest.mark.parametrize("name", ["nav2_beside_map", "nav2_only_map"])
def test_nav2_costmaps_keep_the_contract(name):
    for kind, outer in yaml.safe_load((ROOT / f"config/{name}.yaml").read_text()).items():
        costmap = outer[kind]["ros__parameters"]
        layers = [costmap[layer] for layer in costmap["plugins"] + costmap.get("filters", [])]
        ours = {layer.get("map_topic") or layer.get("filter_info_topic", "") for layer in layers}
        ours = {topic for topic in ours if topic.startswith("/amodal/")}
        kinds = [layer["plugin"].rpartition(":")[2] for layer in layers]
        assert costmap["use_maximum"] and not costmap["track_unknown_space"]
        assert kinds.count("StaticLayer") == 1  # two would fight over the costmap's size
        assert kinds.index("ObstacleLayer") < kinds.index("InflationLayer")
        obstacles = costmap["obstacle_layer"]
        for source in map(obstacles.get, obstacles["observation_sources"].split()):
            assert (
                "amodal" not in source["topic"]
                and source["clearing"]
                and source["max_obstacle_height"]
            )
        assert ours == {"/amodal/map"} if kind == "local_costmap" else "/amodal/risk_info" in ours


def test_the_nodes_import_only_what_humble_has():
    used = set()
    for file in (ROOT / "ros2_ws/src/amodal_recon/nodes").glob("*.py"):
        used |= {("rclpy", name) for name in re.findall(r"\brclpy\.(\w+)\(", file.read_text())}
        for part in ast.walk(ast.parse(file.read_text())):
            if isinstance(part, ast.ImportFrom) and part.module.startswith("rclpy"):
                used |= {(part.module, each.name) for each in part.names}
    assert used == {(module, name) for module, names in HUMBLE.items() for name in names}


def test_the_installer_keeps_the_robots_own_libraries():
    requirements = runpy.run_path(str(ROOT / "install_on_robot.py"))["requirements"]
    jazzy = requirements({"torch": "2.5.0a0+nv", "cv2": "4.6.0", "numpy": "1.26.4"})
    assert "numpy==1.26.4" in jazzy and not re.search("torch|opencv", str(jazzy))
    humble = requirements({"cv2": "4.5.4", "numpy": "1.21.5"})
    assert "numpy==1.26.*" in humble and "torch" in str(humble) and "numba" in str(humble)

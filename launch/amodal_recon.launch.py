"""The whole suite: the mapper, the completer and the surface fitter, and what else is asked for."""

from pathlib import Path

from ament_index_python.packages import get_package_share_directory
from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, IncludeLaunchDescription, OpaqueFunction
from launch.launch_description_sources import PythonLaunchDescriptionSource
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

SHARE = Path(get_package_share_directory("amodal_recon"))
PRESETS = sorted(path.stem for path in (SHARE / "config/presets").glob("*.yaml"))
SHORTCUTS = {
    "topics": "Range topics to fuse, comma-separated. Default: one for each sensor.",
    "window": "Keep only a square of so many metres around the robot.",
    "save_path": "The folder that save_map writes, and that is written on shutdown.",
    "load_path": "A saved map to start from.",
}
ARGUMENTS = {
    "namespace": ("", "The robot's namespace; the nodes go in amodal below it."),
    "preset": ("", f"Parameters for a sensor: {', '.join(PRESETS)}."),
    "params_file": ("", "Your parameters, which override the preset's."),
    "use_sim_time": ("", "true to follow /clock."),
    "completer": ("", "compact, volfill or volfill-small; none also if it runs elsewhere."),
    "fitter": ("true", "false without a 3D lidar, or if the surface fitter runs elsewhere."),
    "scene_path": ("", "A folder for scenes; if given, the scene builder runs too."),
    "nav2": ("false", "true to announce the masks that config/nav2_*.yaml use."),
    "rviz": ("false", "true to open RViz."),
    "simulate": ("false", "true to add a simulated robot."),
    **{name: ("", description) for name, description in SHORTCUTS.items()},
}


def suite(context):
    given = {name: context.launch_configurations[name] for name in ARGUMENTS}
    is_on = {name: value.lower() in ("true", "1") for name, value in given.items()}
    namespace = "/".join(filter(None, (given["namespace"].strip("/"), "amodal")))
    preset = given["preset"].lower()
    if preset and preset not in PRESETS:
        raise ValueError(f"There is no preset {preset!r}; choose from {', '.join(PRESETS)}.")
    shared = [str(SHARE / f"config/presets/{preset}.yaml")] if preset else []
    if given["params_file"]:
        shared.append(str(Path(given["params_file"]).expanduser().resolve(strict=True)))
    if given["use_sim_time"]:
        shared.append({"use_sim_time": is_on["use_sim_time"]})

    def node(name, shortcuts=(), **options):
        own = [{key: ParameterValue(given[key], value_type=str)} for key in shortcuts if given[key]]
        return Node(
            package="amodal_recon",
            executable=name,
            name=name,
            namespace=namespace,
            parameters=shared + own,
            output="screen",
            **options,
        )

    # Saving a large map takes longer than the five seconds that launch allows by default.
    actions = [node("mapper", SHORTCUTS, sigterm_timeout="120")]
    if given["completer"].lower() != "none":
        actions.append(node("completer", ["completer"], respawn=True, respawn_delay=10.0))
    if is_on["fitter"]:
        actions.append(node("surface_fitter", respawn=True, respawn_delay=10.0))
    if given["scene_path"]:
        actions.append(node("scene_builder", ["scene_path"], respawn=True, respawn_delay=10.0))
    if is_on["simulate"]:
        actions.append(node("simulated_robot"))
    if is_on["nav2"]:
        source = PythonLaunchDescriptionSource(str(SHARE / "launch/nav2_masks.launch.py"))
        actions.append(IncludeLaunchDescription(source))
    if is_on["rviz"]:
        layout = ["-d", str(SHARE / "config/amodal_recon.rviz")]
        clock = [{"use_sim_time": is_on["use_sim_time"] or preset == "gazebo"}]
        actions.append(
            Node(
                package="rviz2",
                executable="rviz2",
                namespace=namespace,
                arguments=layout,
                parameters=clock,
            )
        )
    return actions


def generate_launch_description():
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=suite)])

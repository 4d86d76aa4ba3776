"""Plays a bag through the suite. It also takes the arguments of amodal_recon.launch.py."""

from pathlib import Path

from launch import LaunchDescription
from launch.actions import (
    DeclareLaunchArgument,
    ExecuteProcess,
    IncludeLaunchDescription,
    OpaqueFunction,
)
from launch.launch_description_sources import PythonLaunchDescriptionSource

OUTPUTS = (
    "map",
    "map_updates",
    "completed_map",
    "completed_map_updates",
    "risk",
    "mesh",
    "local_map",
    "local_view",
    "local_tile",
    "keyframes",
    "guesses",
)
ARGUMENTS = {
    "rate": ("1.0", "The speed of playback."),
    "delay": ("6", "Seconds for the nodes to start; 60 if kernels have to be compiled."),
}


def player(context):
    given = context.launch_configurations
    ours = "/".join(filter(None, (given["namespace"].strip("/"), "amodal")))
    # A bag of an earlier run must not publish over this one's topics.
    moved = [f"/{ours}/{name}" for name in OUTPUTS]
    words = ["ros2", "bag", "play", str(Path(given["bag"]).expanduser()), "--clock", "100"]
    words += ["--rate", given["rate"], "--delay", given["delay"]]
    words += ["--remap", *(f"{topic}:=/recorded{topic}" for topic in moved)]
    return [ExecuteProcess(cmd=words, output="screen")]


def generate_launch_description():
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in ARGUMENTS.items()
    ]
    suite = IncludeLaunchDescription(
        PythonLaunchDescriptionSource(str(Path(__file__).with_name("amodal_recon.launch.py"))),
        launch_arguments=[("use_sim_time", "true")],
    )
    bag = DeclareLaunchArgument("bag", description="The bag to play.")
    return LaunchDescription([bag, *declared, suite, OpaqueFunction(function=player)])

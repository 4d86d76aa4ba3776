"""The completer alone, for a second computer. Start the robot's suite with completer:=none."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

PARAMETERS = {
    "completer": ("compact", "compact, volfill or volfill-small."),
    "weights": ("", "Weights to use in place of the shipped ones."),
    "threads": ("4", "CPU threads, for VolFill."),
}


def generate_launch_description():
    arguments = {"namespace": ("", "The robot's namespace."), **PARAMETERS}
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=description)
        for name, (default, description) in arguments.items()
    ]
    values = {
        name: ParameterValue(LaunchConfiguration(name), value_type=str) for name in PARAMETERS
    }
    completer = Node(
        package="amodal_recon",
        executable="completer",
        namespace=[LaunchConfiguration("namespace"), "/amodal"],
        parameters=[values],
        output="screen",
    )
    return LaunchDescription([*declared, completer])

"""The surface fitter alone, for a second computer. Start the robot's suite with fitter:=false."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue


def generate_launch_description():
    fitter = Node(
        package="amodal_recon",
        executable="surface_fitter",
        namespace=[LaunchConfiguration("namespace"), "/amodal"],
        parameters=[{"threads": ParameterValue(LaunchConfiguration("threads"), value_type=str)}],
        output="screen",
    )
    return LaunchDescription(
        [
            DeclareLaunchArgument("namespace", default_value="", description="The robot's."),
            DeclareLaunchArgument("threads", default_value="2", description="CPU threads."),
            fitter,
        ]
    )

"""Tells Nav2's KeepoutFilter of our grids. `amodal_recon.launch.py nav2:=true` includes this."""

from launch import LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch_ros.actions import Node

MASKS = ("risk", "completed_map")


def servers(context):
    robot = context.launch_configurations["namespace"].strip("/")
    namespace = f"/{robot}/amodal" if robot else "/amodal"
    actions = [
        Node(
            package="nav2_map_server",
            executable="costmap_filter_info_server",
            name=f"{mask}_info_server",
            namespace=namespace,
            parameters=[
                {
                    "type": 0,
                    "base": 0.0,
                    "multiplier": 1.0,
                    "mask_topic": f"{namespace}/{mask}",
                    "filter_info_topic": f"{namespace}/{mask}_info",
                }
            ],
        )
        for mask in MASKS
    ]
    manager = Node(
        package="nav2_lifecycle_manager",
        executable="lifecycle_manager",
        name="mask_lifecycle_manager",
        namespace=namespace,
        parameters=[{"autostart": True, "node_names": [f"{mask}_info_server" for mask in MASKS]}],
    )
    return [*actions, manager]


def generate_launch_description():
    namespace = DeclareLaunchArgument("namespace", default_value="", description="The robot's.")
    return LaunchDescription([namespace, OpaqueFunction(function=servers)])

"""The parts that ROS messages share. A message may come from rclpy or from rosbags."""

from typing import Any

Message = Any


def stamp_of(message: Message) -> float:
    return message.header.stamp.sec + 1e-9 * message.header.stamp.nanosec


def frame_of(message: Message) -> str:
    """Without the leading slash of ROS 1."""
    return message.header.frame_id.lstrip("/")

"""Mapping as messages arrive: all that the nodes do, apart from ROS itself."""

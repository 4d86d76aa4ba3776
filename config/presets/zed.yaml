# Stereolabs ZED. If the robot has odometry of its own, turn the driver's publish_tf off.
/**/mapper:
  ros__parameters:
    min_range: 0.35
    max_range: 7.0
    clear_no_return: false  # its +inf, 'too far', also stands for glass

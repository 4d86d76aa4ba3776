# Ouster OS0, OS1 and OS2. Set the driver's timestamp_mode to TIME_FROM_ROS_TIME, unless PTP
# gives the sensor the robot's clock.
/**/mapper:
  ros__parameters:
    voxel_size: 0.1
    min_range: 0.5
    max_range: 30.0

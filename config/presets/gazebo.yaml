# Gazebo. Bridge /clock, the sensors, their camera_info and /tf.
/**/mapper:
  ros__parameters:
    clear_no_return: true  # in simulation, +inf is open space
/**:
  ros__parameters:
    use_sim_time: true

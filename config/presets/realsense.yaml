# Intel RealSense D400 series. Leave the driver's pointcloud off: the depth image is enough.
/**/mapper:
  ros__parameters:
    min_range: 0.25
    max_range: 4.0  # stereo error grows with the square of the depth; a D455 can take 6

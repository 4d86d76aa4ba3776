# Luxonis OAK-D, with the driver's stereo depth image on.
/**/mapper:
  ros__parameters:
    min_range: 0.35
    max_range: 4.0

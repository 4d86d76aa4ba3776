# Velodyne VLP-16, VLP-32 and HDL. The driver's /scan is the same sensor, and is left out.
/**/mapper:
  ros__parameters:
    voxel_size: 0.1
    min_range: 0.9
    max_range: 30.0

# Livox Mid-360, Avia and HAP. Set the driver's xfer_format to 0, for PointCloud2.
/**/mapper:
  ros__parameters:
    voxel_size: 0.1
    min_range: 0.3
    max_range: 25.0

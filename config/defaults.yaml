# Every parameter, at its default. Uncomment those that you change; "" means unset.

/**/mapper:
  ros__parameters:
    ## Voxel and grid cell size. Default: 0.05, or 0.1 for a 3D lidar in the open.
    # voxel_size: ""
    ## Further returns only clear space. Default: 5 for depth cameras, 8 for laser scans and 400
    ## voxels for 3D lidar.
    # max_range: ""
    ## Nearer returns are ignored. Default: 0.1, or 0.5 for a 3D lidar.
    # min_range: ""
    ## Clear space along rays that report +inf. Glass and black also do.
    # clear_no_return: false
    ## CPU threads for fusion.
    # threads: 2
    ## Surfaces up to this far above the ground are obstacles. Unless set, it rises to the robot's
    ## highest sensor.
    # robot_height: 1.2
    ## Returns this near the base frame's axis are the robot itself. Risk is widened by it.
    robot_radius: 0.15
    ## The robot's outline in its base frame, as x1,y1,x2,y2,...; returns inside it are the robot
    ## itself.
    # footprint: ""
    ## The highest step that it drives over.
    # max_step: 0.07
    ## The steepest ground that it drives on, as rise over run.
    # max_slope: 0.25
    ## The cost in `risk` of a cell of which nothing is known.
    # unknown_risk: 30
    ## Range topics to fuse, comma-separated, or a lone colour camera for volfill. Default: one for
    ## each sensor.
    # topics: ""
    ## The image topic that colours the map. Default: each camera's own.
    # colour_topic: ""
    ## ROS calibration YAML for the depth images, in place of CameraInfo.
    # camera: ""
    ## Metres for each unit of depth. Default: 0.001 for 16-bit and 1 for float messages, 0.0002 in
    ## TUM folders.
    # depth_scale: ""
    ## A camera's data is optical but names a body frame (x forward), as in Gazebo. Default: for
    ## images whose frame has z up.
    # body_axes: ""
    ## The Odometry topic to use where tf has no poses.
    # odometry_topic: ""
    ## Fixed transforms to add or override, comma-separated, each as 'PARENT CHILD X Y Z YAW PITCH
    ## ROLL' with angles in radians.
    # transforms: ""
    ## The frame to map in. Default: map, else odom, else the tree's root.
    # world_frame: ""
    ## The robot's frame. Default: base_footprint, else base_link.
    # base_frame: ""
    ## Where the rays of a cloud start, if it is not in its sensor's frame.
    # sensor_frame: ""
    ## Keep only a square of this side around the robot, so that memory is bounded. Default: keep
    ## everything.
    # window: ""
    ## When the grids grow, they leave at least this much room for goals.
    # grid_margin: 10.0
    ## Seconds between whole grids; changes go out at once as updates.
    # whole_period: 5.0
    ## The least seconds between risk grids.
    # risk_period: 1.0
    ## The most windows a second that the completer is sent.
    # completion_rate: 5.0
    ## Another map of the place, if one is published. `risk` covers it, and has no base cost where
    ## it is free.
    # existing_map: map
    ## How sensors are subscribed to: match, reliable or best_effort.
    # qos: match
    ## Subscribe to colour images, for the saved mesh.
    # colour: true
    ## The folder that `save_map` writes, and that is written on shutdown.
    # save_path: ""
    ## The folder or volume file that `load_map` reads, and is read at start.
    # load_path: ""

/**/completer:
  ros__parameters:
    ## What predicts hidden surfaces: compact, volfill, volfill-small or none.
    completer: compact
    ## A file of weights in place of the shipped ones; for volfill, also a folder of the released
    ## files in place of the hub.
    # weights: ""
    ## Scenes that VolFill draws for each view; they vote on each voxel. Default: 1 for volfill, 16
    ## for volfill-small.
    # samples: ""
    ## Steps of VolFill's sampler. Default: 50 for volfill, 2 for volfill-small.
    # sampling_steps: ""
    ## The same seed gives the same samples.
    # seed: 0
    ## CPU threads.
    # threads: 1

/**/surface_fitter:
  ros__parameters:
    ## CPU threads.
    threads: 1

/**/scene_builder:
  ros__parameters:
    ## The folder that a scene is written to.
    # scene_path: ""
    ## The most that are taken of a run.
    keyframes: 12
    ## The latest so many make a moving scene; 5 come a second.
    # frames: 25
    ## Larger images are shrunk to this for the work.
    # megapixels: 0.45
    ## About how many to start with.
    # splats: 200000
    ## Of both stages. Default: 120, and 40 for each view.
    # steps: ""
    ## Of fitting, for each frame.
    # steps_a_frame: 16
    ## classical, which needs no weights; learned, which downloads them; or auto: each learned one
    ## that is installed and has its weights on this computer.
    # priors: auto
    ## A folder with a folder for each learned prior, named as on the hub.
    # weights: ""
    ## CPU threads.
    # threads: 1

/**/simulated_robot:
  ros__parameters:
    ## What the robot carries: camera, lidar, laser or camera+laser.
    sensors: camera+laser
    ## Which flat it drives through.
    # seed: 4
    ## Metres a second.
    # speed: 0.35

# Nav2's costmaps for a robot that has a map on /map, from map_server or SLAM.
# Put them in place of those in your Nav2 parameters, and launch the suite with nav2:=true.

global_costmap:
  global_costmap:
    ros__parameters:
      global_frame: map
      robot_base_frame: base_link
      robot_radius: 0.22
      update_frequency: 1.0
      publish_frequency: 1.0
      resolution: 0.05
      use_maximum: true
      track_unknown_space: false  # amodal_risk prices it instead
      plugins: [static_layer, amodal_obstacles, obstacle_layer, inflation_layer]
      filters: [amodal_risk]
      static_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_topic: /map
        map_subscribe_transient_local: true
      # A second StaticLayer would fight the first over the costmap's size. A KeepoutFilter takes
      # any size, keeps the higher cost, and is inflated when it stands among the plugins.
      amodal_obstacles:
        plugin: nav2_costmap_2d::KeepoutFilter
        enabled: true
        filter_info_topic: /amodal/completed_map_info
      obstacle_layer:
        plugin: nav2_costmap_2d::ObstacleLayer
        observation_sources: scan
        scan:
          topic: /scan
          data_type: LaserScan
          marking: true
          clearing: true
          max_obstacle_height: 2.0
          obstacle_max_range: 2.5
          raytrace_max_range: 3.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        cost_scaling_factor: 3.0
        inflation_radius: 0.55
      # Only with a planner that has allow_unknown: true. If unknown space is forbidden, set
      # track_unknown_space: true above and enabled: false here: a mask makes unknown passable.
      amodal_risk:
        plugin: nav2_costmap_2d::KeepoutFilter
        enabled: true
        filter_info_topic: /amodal/risk_info

local_costmap:
  local_costmap:
    ros__parameters:
      global_frame: odom
      robot_base_frame: base_link
      robot_radius: 0.22
      update_frequency: 5.0
      publish_frequency: 2.0
      rolling_window: true
      width: 4
      height: 4
      resolution: 0.05
      use_maximum: true
      track_unknown_space: false  # in a rolling costmap, our unknown would outrank a lethal cell
      plugins: [amodal_layer, obstacle_layer, inflation_layer]
      amodal_layer:
        plugin: nav2_costmap_2d::StaticLayer
        map_topic: /amodal/map  # observed only: a prediction never stops the controller
        map_subscribe_transient_local: true
        subscribe_to_updates: true
      obstacle_layer:  # your own sensors, so that the robot does not depend on us to stop
        plugin: nav2_costmap_2d::ObstacleLayer
        observation_sources: scan
        scan:
          topic: /scan
          data_type: LaserScan
          marking: true
          clearing: true
          max_obstacle_height: 2.0
          obstacle_max_range: 2.5
          raytrace_max_range: 3.0
      inflation_layer:
        plugin: nav2_costmap_2d::InflationLayer
        cost_scaling_factor: 3.0
        inflation_radius: 0.55

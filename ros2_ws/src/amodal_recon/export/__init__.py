"""Files for people and planners: Nav2 maps, meshes and previews."""

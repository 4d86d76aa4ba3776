"""Poses, cameras, triangle meshes and the hash table that sparse grids share."""

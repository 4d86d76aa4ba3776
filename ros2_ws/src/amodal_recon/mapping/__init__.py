"""The voxel map: fusion, guesses, mesh, distances, ground, 2D grids and storage."""

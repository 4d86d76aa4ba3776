"""Gaussian splats: the model, its two rasterisers, its optimiser and its files."""

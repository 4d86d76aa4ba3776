"""Photoreal scenes of Gaussian splats, from photos or from the keyframes of a robot."""

"""Bags and dataset folders as streams of frames."""

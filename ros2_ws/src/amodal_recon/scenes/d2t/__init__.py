"""D2T (Dust to Tower, arXiv 2412.19518): cameras and splats from a few photos."""

"""PASTEL (arXiv 2609.06099): a moving scene from one video, beyond the edges of its frames."""

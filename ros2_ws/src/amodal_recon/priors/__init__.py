"""Pretrained models of others, and where their files come from."""

"""Seeded furnished rooms with exact truth, and the sensors that look at them."""

"""SDRO: signed distance fields fitted to sparse points."""

"""Maps what a robot sees, and what it cannot see. `amodal_recon.api` is the way in."""

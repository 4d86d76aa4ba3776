"""The `amodal-recon` command."""

"""VolFill: the whole scene from one view, by flow matching in the latent space of a VAE."""

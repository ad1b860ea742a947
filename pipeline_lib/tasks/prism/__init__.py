"""PRISM: view-invariant and view-variant latents, learned from recomposed captions."""

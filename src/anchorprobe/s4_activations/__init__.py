"""Stage 4: activations at the probed tokens, untouched and under each knockout."""

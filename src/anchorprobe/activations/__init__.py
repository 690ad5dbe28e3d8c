"""Reads and stores the activations at the probed tokens, untouched and under each knockout."""

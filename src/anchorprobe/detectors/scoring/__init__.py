"""Applies a saved detector to new answers. It needs no workflow, and nothing of the training code."""

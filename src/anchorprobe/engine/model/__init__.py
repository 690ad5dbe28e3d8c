"""Prepares a transformers model for the engine: loads it, finds its modules, and fixes how it computes."""

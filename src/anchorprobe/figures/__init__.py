"""Draws figures from the tables alone. Nothing here imports torch."""

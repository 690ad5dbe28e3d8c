"""Offloaded weights: their speed, their memory, and how often they are read."""

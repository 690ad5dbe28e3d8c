"""Estimates with their 95% intervals, computed from plain arrays."""

"""Puts the whole study into one offline page."""

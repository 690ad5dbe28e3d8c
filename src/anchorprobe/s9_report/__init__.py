"""Stage 9: the whole study as one offline page."""

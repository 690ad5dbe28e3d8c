"""Stage 7: curves with their intervals, and the tables of a whole study."""

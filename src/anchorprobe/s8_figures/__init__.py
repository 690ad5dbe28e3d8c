"""Stage 8: figures, drawn from the tables alone. Nothing here imports torch."""

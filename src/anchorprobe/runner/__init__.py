"""What Snakemake lacks: stamps, workers that keep a model loaded, admission, and the display."""

"""Stage 6: what an intervention does to the probes."""

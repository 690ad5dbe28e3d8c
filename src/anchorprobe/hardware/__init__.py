"""What a study needs from the machine, and how jobs share it. Nothing here imports torch."""

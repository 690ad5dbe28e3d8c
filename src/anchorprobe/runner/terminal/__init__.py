"""What `anchorprobe run` shows while it runs."""

"""`make gpu-check`: is the engine right, and how fast is it, on this machine's GPU? docs/gpus.md has the method."""

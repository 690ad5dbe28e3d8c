"""`make gpu-check`: is the engine right, and how fast is it, on this machine's GPU? docs/running.md has its use."""

"""What the paper's study asks of the host, measured without a GPU, and its schedule on four of them, simulated."""

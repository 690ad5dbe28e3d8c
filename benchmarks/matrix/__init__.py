"""Every public call and command, beside the fastest plain way to do the same."""

"""What every job needs of the machine: files that appear whole, resumable shards, GPUs, and users' plugins."""

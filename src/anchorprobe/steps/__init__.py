"""The workflow's steps. Each is one class that states its settings, version, inputs and outputs."""

"""The `anchorprobe` command."""

from anchorprobe.cli.commands import main

__all__ = ["main"]

"""Compares what this Python has with what pyproject.toml asks for, without pip or a network."""

import tomllib
from importlib import metadata
from pathlib import Path

PYPROJECT = Path(__file__).parents[2] / "pyproject.toml"
# With these, the engine can be checked. A study needs the others too.
ENGINE = {"accelerate", "numpy", "packaging", "psutil", "safetensors", "torch", "transformers"}


def missing(pyproject: Path = PYPROJECT) -> dict[str, str]:
    """For each dependency that is absent or of another release, what is needed and what is there."""
    try:
        from packaging.requirements import Requirement
    except ImportError:
        return {"packaging": "packaging, and so transformers too"}
    lacking = {}
    for line in tomllib.loads(pyproject.read_text(encoding="utf-8"))["project"]["dependencies"]:
        wanted = Requirement(line)
        try:
            found = metadata.version(wanted.name)
        except metadata.PackageNotFoundError:
            lacking[wanted.name] = line
            continue
        # GPU images number their own builds of torch like 2.11.0a0, which would count as older than 2.11.
        if not wanted.specifier.contains(found.partition("a0")[0], prereleases=True):
            lacking[wanted.name] = f"{line} (it has {found})"
    return lacking

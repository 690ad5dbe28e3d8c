"""Reads a study file as it stands. This imports little, so that the command starts quickly."""

from pathlib import Path

import yaml

from anchorprobe.errors import AnchorprobeError


def read_config(path: Path) -> dict[str, object]:
    try:
        config = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise AnchorprobeError(f"Cannot read the study file {path}: {error}") from None
    if not isinstance(config, dict):
        raise AnchorprobeError(f"{path} is not a study file. It needs at least `models:` and `datasets:`.")
    return config

"""Reads a study file as it stands. This imports little, so that the command starts quickly."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from anchorprobe.errors import AnchorprobeError


def read_config(path: Path) -> dict[str, object]:
    try:
        config = yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError) as error:
        raise AnchorprobeError(f"Cannot read the study file {path}: {error}") from None
    if not isinstance(config, dict):
        raise AnchorprobeError(f"{path} is not a study file. It needs at least `models:` and `datasets:`.")
    if "__use_yte__" in config:
        raise AnchorprobeError(
            f"{path} has the key __use_yte__, with which Snakemake would run the Python code in it. A study file holds "
            "only values: remove that key, and write out what its expressions stand for."
        )
    return config


def with_settings(config: dict[str, object], settings: Sequence[str]) -> dict[str, object]:
    """The study with each KEY=VALUE merged in, as Snakemake's --config does."""
    for setting in settings:
        key, is_pair, text = setting.partition("=")
        if not is_pair:
            raise AnchorprobeError(f"--config takes KEY=VALUE, and not {setting!r}.")
        try:
            value = yaml.load(text, yaml.BaseLoader)  # which gives only texts, lists and mappings
        except yaml.YAMLError:
            value = text
        config = _merged(config, {key: value})
    return config


def _merged(old: object, new: Any) -> Any:
    if not isinstance(new, dict):
        return new
    old = old if isinstance(old, dict) else {}
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def refuse_templates(arguments: Sequence[str]) -> None:
    """Exit if Snakemake, given these arguments, would take a study file for a template, and so run code from it.

    The default profile calls this too, since a plain `snakemake` reads its study files before the Snakefile.
    """
    listing = False
    for argument in arguments:
        if argument.startswith("-"):
            flag, _, argument = argument.partition("=")
            listing = flag.startswith("--configf")  # --configfile, --configfiles, or an abbreviation
        if listing and argument:
            try:
                read_config(Path(argument))
            except AnchorprobeError as error:
                sys.exit(f"Error: {error}")

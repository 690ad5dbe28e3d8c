"""The methods that a loaded detector offers, with those of the plugins that the user names."""

import logging
import os
from collections.abc import Iterable
from typing import NamedTuple

from anchorprobe.config.paths import DetectorPaths
from anchorprobe.detectors.method import Method, Weights, built_in_methods
from anchorprobe.detectors.saved import Description, load_addition
from anchorprobe.runtime.plugins import defined_in, load_plugin
from anchorprobe.runtime.storage import StrPath

log = logging.getLogger(__name__)


class Offered(NamedTuple):
    method: Method
    weights: Weights
    plugin: str | None = None  # the digest of the one that fitted it


def added_methods(paths: DetectorPaths, about: Description, plugins: Iterable[StrPath]) -> dict[str, Offered]:
    """Import the plugins, and return each of their saved methods that this detector has, with its weights."""
    added = {}
    for plugin in (load_plugin(os.fspath(name)) for name in plugins):
        own = [one for one in defined_in(plugin.module, Method) if one.score and one.name not in built_in_methods()]
        # One may have been switched off. If all are missing, loading them says why.
        for method in [one for one in own if paths.description(one.name).exists()] or own:
            addition, weights = load_addition(paths, method.name, about)
            if addition.plugin_sha256 != plugin.digest:
                log.warning(
                    "%s has changed since it fitted %s, whose scores may now be wrong.", plugin.name, method.name
                )
            added[method.name] = Offered(method, weights, addition.plugin_sha256)
    return added

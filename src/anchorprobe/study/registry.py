"""The experiments, probe families and detector methods that a study knows: the built-in ones, and its plugins'."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeVar

from pydantic import create_model, model_validator

from anchorprobe.config.options import DetectorOptions, ExperimentOptions
from anchorprobe.config.probe import ProbeOptions, Recipe
from anchorprobe.config.validation import as_switch, suggest
from anchorprobe.detectors.method import Method, built_in_methods
from anchorprobe.errors import AnchorprobeError
from anchorprobe.experiments.base import Experiment
from anchorprobe.probes.family import Family, built_in_families
from anchorprobe.runtime.plugins import Plugin, defined_in, defined_under, load_plugin
from anchorprobe.tables.claims import MAIN, MAIN_CLAIMS, Claim, Criterion

Entry = TypeVar("Entry", Experiment, Method)
DETECTION = "detection_pathways"  # the table on which the methods' claims are judged


@dataclass
class Registry:
    """Each kind by name, in the order in which tables and the report show them."""

    experiments: dict[str, Experiment]
    methods: dict[str, Method]
    families: dict[str, Family]
    plugin_of: dict[tuple[type, str], Plugin] = field(default_factory=dict)

    def source(self, entry: Experiment | Method) -> str | None:
        """The digest of the plugin that defines the entry, or None if it is built in."""
        plugin = self.plugin_of.get((type(entry), entry.name))
        return plugin.digest if plugin else None

    def claims(self) -> list[tuple[str, Claim]]:
        """Every claim, with the name of the table on which it is judged."""
        found = [(MAIN, claim) for claim in MAIN_CLAIMS]
        found += [(name, claim) for name, experiment in self.experiments.items() for claim in experiment.claims]
        return found + [(DETECTION, _beats_probe(method)) for method in self.methods.values() if method.claim]

    def experiment_options(self) -> type[ExperimentOptions]:
        """The study file's section `experiments`: a switch for each, and their options."""
        fields: dict[str, Any] = {name: (bool, one.default) for name, one in self.experiments.items()}
        for experiment in self.experiments.values():
            fields |= {key: (info.annotation, info) for key, info in experiment.options.model_fields.items()}

        def all_at_once(given: object) -> object:
            if isinstance(given := as_switch(given), list):  # just those
                for name in set(map(str, given)) - {*self.experiments, "free_form"}:
                    raise ValueError(f"unknown experiment {name!r}. {suggest(name, self.experiments)}")
                return dict.fromkeys(self.experiments, False) | dict.fromkeys(given, True)
            return ({} if given else dict.fromkeys(self.experiments, False)) if isinstance(given, bool) else given

        validators: dict[str, Any] = {"all_at_once": model_validator(mode="before")(all_at_once)}
        return create_model("Experiments", __base__=ExperimentOptions, __validators__=validators, **fields)

    def detector_options(self) -> type[DetectorOptions]:
        """The study file's section `detectors`, with the methods' switches."""
        fields: dict[str, Any] = {one.switch: (bool, one.default) for one in self.methods.values() if one.switch}
        return create_model("Detectors", __base__=DetectorOptions, **fields)

    def probe_options(self) -> type[ProbeOptions]:
        """The study file's section `probe`, whose defaults are those of the family that it names."""

        def of_family(given: object) -> object:
            if not isinstance(given, dict):
                return given
            if not isinstance(name := given.get("recipe", Recipe().recipe), str) or name not in self.families:
                raise ValueError(f"unknown recipe {name!r}. {suggest(name, self.families)}")
            return self.families[name].settings(given)

        validators: dict[str, Any] = {"of_family": model_validator(mode="before")(of_family)}
        kind = create_model("Probe", __base__=ProbeOptions, __validators__=validators)
        kind.sources = {name: one.source(self.plugin_of.get((Family, name))) for name, one in self.families.items()}
        return kind

    def without_detectors(self, recipe: object) -> str | None:
        """Why no detector can be built on that family, if that is so."""
        family = self.families.get(str(recipe))
        return f"the detectors build on a linear probe, which {recipe} is not" if family and family.logits else None

    def add(self, plugin: Plugin) -> None:
        """Register what the plugin defines. A name that is taken is refused."""
        known = [*self.experiments.values(), *self.methods.values(), *self.families.values()]
        defined: list[Experiment | Method | Family] = [
            *defined_in(plugin.module, Experiment),
            *defined_in(plugin.module, Method),
            *defined_in(plugin.module, Family),
        ]
        if not (new := [entry for entry in defined if not any(entry is other for other in known)]):
            raise AnchorprobeError(
                f"The plugin {plugin.name} defines nothing new. Assign an Experiment, a Method or a Family to a name "
                "at its top level."
            )
        for entry in new:
            self.plugin_of[type(entry), entry.name] = plugin
            claimed = [claim.name for _, claim in self.claims()]
            if isinstance(entry, Experiment):
                keys = [*self.experiment_options().model_fields, *dir(ExperimentOptions)]
                _require_free(plugin, [entry.name], [MAIN])  # the workflow checks it against its rules and tables
                _require_free(plugin, [entry.name, *entry.options.model_fields], keys)
                _require_free(plugin, [claim.name for claim in entry.claims], claimed)
                self.experiments = _in_order([*self.experiments.values(), entry])
            elif isinstance(entry, Family):
                _require_free(plugin, [entry.name], self.families)
                self.families = self.families | {entry.name: entry}
            else:
                _require_free(plugin, [entry.name], [*self.methods, *(claimed if entry.claim else [])])
                _require_free(
                    plugin, filter(None, [entry.switch]), [*DetectorOptions.model_fields, *dir(DetectorOptions)]
                )
                self.methods = _in_order([*self.methods.values(), entry])


def load_registry(plugins: Sequence[str] = ()) -> Registry:
    """Import the plugins, given as files or module names, and register them after the built-in entries."""
    registry = Registry(_built_in_experiments(), built_in_methods(), built_in_families())
    for name in plugins:
        registry.add(load_plugin(name))
    return registry


@cache
def _built_in_experiments() -> dict[str, Experiment]:
    return _in_order(defined_under("anchorprobe.experiments", Experiment))


def _in_order(entries: Iterable[Entry]) -> dict[str, Entry]:
    return {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.order)}


def _require_free(plugin: Plugin, names: Iterable[str], taken: Iterable[str]) -> None:
    seen = set(taken)
    for name in names:
        if name in seen:
            raise AnchorprobeError(f"The plugin {plugin.name} uses the name {name!r}, which is taken. Choose another.")
        seen.add(name)


def _beats_probe(method: Method) -> Claim:
    gain = Criterion("AUROC over the plain probe", {"condition": method.name, "measure": "auroc_minus_probe"})
    blind = Criterion("AUROC over its pathway-blind twin", {"condition": method.name, "measure": "auroc_minus_blind"})
    return Claim(method.name, str(method.claim), gain, blind if method.twin else None).in_unit("points")

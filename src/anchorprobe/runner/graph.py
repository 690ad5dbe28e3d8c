"""Answers questions about the graph by asking the rules: who makes a file, what lies behind it, and who shares it."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

from anchorprobe.config.paths import Wildcards
from anchorprobe.errors import AnchorprobeError
from anchorprobe.runner import internals
from anchorprobe.runner.stamps import JobSpec
from anchorprobe.steps.step import Files, Step
from anchorprobe.study.study import Study

Jobs = dict[str, JobSpec]  # by name, each after those whose outputs it reads


class RuleStep(NamedTuple):
    kind: type[Step]
    fixed: Mapping[str, str]  # count as further wildcards
    settings: Callable[[Wildcards], dict[str, object]] | None  # if they come from the graph, and not from the study


class Graph:
    """The jobs of the rules that run a step, whether or not Snakemake has been asked for them."""

    def __init__(self, workflow: internals.Workflow, study: Study) -> None:
        self._workflow, self._study = workflow, study
        self.steps: dict[Callable[..., object], RuleStep] = {}  # by the rule's param `step`
        self._jobs: Jobs = {}
        self._producers: dict[str, tuple[Any, Wildcards] | None] = {}
        self._owners: dict[tuple[Any, Wildcards], Wildcards] = {}
        # A table's job reads thousands of files, and many jobs read the same ones.
        self.shared, self._outputs, self._behind = cache(self._shared), cache(self._expanded_outputs), cache(self._walk)

    @cached_property
    def rules(self) -> dict[Any, RuleStep]:
        found = internals.rules_by_param(self._workflow, "step")
        return {rule: self.steps[param] for rule, param in found.items() if param in self.steps}

    @cached_property
    def rule_with(self) -> dict[Callable[..., object], Any]:
        """The same rules, by their param `step`."""
        return {param: rule for rule, param in internals.rules_by_param(self._workflow, "step").items()}

    def job(self, rule: Any, wildcards: Mapping[str, str]) -> JobSpec:
        return self._job(rule, Wildcards(**wildcards, **self.rules[rule].fixed))

    def makes(self, path: Path | str) -> bool:
        return self._producer(str(path)) is not None

    def writer(self, path: Path | str) -> JobSpec | None:
        found = self._producer(str(path))
        return found and self._job(*found)

    def writer_name(self, path: Path) -> str | None:
        """The name of the job that makes the file, whose settings need not be worked out for that."""
        found = self._producer(str(path))
        return found and _name(self.rules[found[0]].kind, found[1])

    def behind(self, paths: Iterable[Path | str]) -> Jobs:
        """The jobs that make these files from nothing."""
        return self._behind(tuple(map(str, paths)))

    def _walk(self, paths: tuple[str, ...]) -> Jobs:
        found, seen = Jobs(), set[Path]()

        def visit(path: Path) -> None:
            seen.add(path)
            if (job := self.writer(path)) and job.name not in found:
                for source in job.inputs.paths():
                    if source not in seen:
                        visit(source)
                found[job.name] = job

        for path in paths:
            visit(Path(self.shared(path)))
        return found

    def _shared(self, path: str) -> str:
        """Where the file lies: with the first set-up under which its job has the same settings and inputs."""
        if "+" not in path or not (found := self._producer(path)) or not found[1].setup:
            return path
        rule, own = found
        if found not in self._owners:
            earlier = (own._replace(setup=suffix) for suffix in self._study.all_setups)
            self._owners[found] = next(one for one in earlier if one == own or self._is_same(rule, own, one))
        ours, theirs = (self._outputs(rule, one).paths() for one in (own, self._owners[found]))
        return str(theirs[ours.index(Path(path))]) if Path(path) in ours else path

    def named(self, name: str) -> JobSpec | None:
        """The job whose stamp has that name. None if the study can have no such job."""
        with suppress(KeyError, ValueError, AnchorprobeError):
            for rule, own in self._parsed(name):
                if self._has(rule, own):
                    return self._job(rule, own)
        return None

    def files_of(self, name: str) -> list[Path]:
        """All that a job of that name may have written, also for a model, dataset or set-up that is gone."""
        found = [(self.rules[rule].kind, self._outputs(rule, own)) for rule, own in self._parsed(name)]
        return [path for kind, outputs in found for path in outputs.paths() + kind.by_products(outputs)]

    def _job(self, rule: Any, own: Wildcards) -> JobSpec:
        kind, _, settings = self.rules[rule]
        if (name := _name(kind, own)) not in self._jobs:
            step = kind.model_validate(settings(own)) if settings else kind.of(self._study.under(own.setup), own)
            asked, ancient = internals.inputs_of(rule, own._asdict())
            inputs = Files.of(asked, self.shared)
            unshaping = [inputs.located[Path(path)] for path in ancient]
            self._jobs[name] = JobSpec(name, own, step, inputs, self._outputs(rule, own), unshaping)
        return self._jobs[name]

    def _expanded_outputs(self, rule: Any, own: Wildcards) -> Files:
        return Files.of(internals.outputs_of(rule, own._asdict()))

    def _producer(self, path: str) -> tuple[Any, Wildcards] | None:
        if path not in self._producers:
            found = internals.producer(self.rules, path)
            self._producers[path] = found and (found[0], Wildcards(**found[1], **self.rules[found[0]].fixed))
        return self._producers[path]

    def _has(self, rule: Any, own: Wildcards) -> bool:
        """Whether the rule's constraints allow that job."""
        return self._producer(str(self._outputs(rule, own).paths()[0])) == (rule, own)

    def _is_same(self, rule: Any, own: Wildcards, other: Wildcards) -> bool:
        study = self._study.under(other.setup)
        if own.model not in ("", *study.checkpoints) or own.dataset not in ("", *study.datasets):
            return False
        if not self._has(rule, other):
            return False
        ours, theirs = (self._job(rule, one) for one in (own, other))
        return ours.step.identity == theirs.step.identity and ours.shaping_inputs == theirs.shaping_inputs

    def _parsed(self, name: str) -> list[tuple[Any, Wildcards]]:
        """Undo `_name`. A step may have several rules."""
        setup, found = "".join(re.findall(r"\+[^/]*", name)), []
        first, *values = name.replace(setup, "").split("/")
        for rule in self._rules_named.get(first, ()):
            names, fixed = internals.wildcard_names(rule), self.rules[rule].fixed
            keys = [key for key in Wildcards._fields if key in names and key != "setup"]
            if len(keys) == len(values) and ("setup" in names or not setup):
                found.append((rule, Wildcards(**dict(zip(keys, values, strict=True)), **fixed, setup=setup)))
        return found

    @cached_property
    def _rules_named(self) -> dict[str, list[Any]]:
        """By the first part of their jobs' names."""
        found = defaultdict(list)
        for rule, (kind, fixed, _) in self.rules.items():
            found[_name(kind, Wildcards(**fixed))].append(rule)
        return found


@cache
def _name(kind: type[Step], own: Wildcards) -> str:
    """As in intervene/smol/cities+bare/echo, or claims+bare. The rules name their logs alike."""
    parts = own._replace(shared_pass="", setup="", dataset=own.dataset and own.dataset + own.setup)
    return "/".join([own.shared_pass or kind.name, *filter(None, parts)]) + own.setup * (not own.dataset)

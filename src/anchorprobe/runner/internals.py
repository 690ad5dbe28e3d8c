"""Every use of Snakemake's objects beyond what its manual describes.

Snakemake has no public way to do these. pyproject.toml pins the minor release with which the tests cover each, and a
run stops at its start if an attribute that is replaced here is gone, since setting it would then do nothing.
"""

import math
import shlex
import sys
from collections.abc import Callable, Container, Iterable, Mapping
from functools import cache, partial
from importlib import metadata
from pathlib import Path
from typing import Any

from anchorprobe.errors import AnchorprobeError

Workflow = Any  # the library never imports Snakemake


def _patch(owner: Any, name: str, value: object) -> Any:
    """Replace an attribute, and return what it was."""
    before = _required(owner, name)
    setattr(owner, name, value)
    return before


def _required(owner: Any, name: str) -> Any:
    if not hasattr(owner, name):
        pinned = [
            one.partition(";")[0] for one in metadata.requires("anchorprobe") or () if one.startswith("snakemake")
        ]
        raise AnchorprobeError(
            f"This release of Snakemake, or of its plugin, has no `{name}`, which anchorprobe needs. Install those "
            f"that it is tested with: pip install {shlex.join(dict.fromkeys(pinned))}"
        )
    return getattr(owner, name)


def included_folder(workflow: Workflow) -> Path:
    """The folder of the rules file that is being read, also in a module."""
    return Path(str(workflow.current_basedir))


def study_is_given(workflow: Workflow, config: Mapping[str, object]) -> bool:
    """Whether the study comes from --configfile or from a workflow that uses this one as a module."""
    return bool(workflow.config_settings.configfiles if workflow.modifier.is_main_snakefile() else config)


def study_files(workflow: Workflow) -> list[Path]:
    """Those given with --configfile."""
    return list(map(Path, workflow.config_settings.configfiles or ()))


def runs_jobs(workflow: Workflow) -> bool:
    """False in a dry run, and under options such as --summary and --report."""
    return workflow.executor_plugin is not None and not workflow.dryrun


def is_dry_run(workflow: Workflow) -> bool:
    return workflow.dryrun


def uses_conda(workflow: Workflow) -> bool:
    return any(method.name == "CONDA" for method in workflow.deployment_settings.deployment_method)


def is_main_process(workflow: Workflow) -> bool:
    """False in the Snakemake that a cluster starts for a single job."""
    return workflow.is_main_process


def on_cluster(workflow: Workflow) -> bool:
    """Also in a dry run for one, whose only sign is the `use_threads` that every remote executor gets."""
    return (
        workflow.non_local_exec or workflow.remote_exec or (workflow.dryrun and workflow.execution_settings.use_threads)
    )


def builds_everything(workflow: Workflow) -> bool:
    return not workflow.dag_settings.targets or "all" in workflow.dag_settings.targets


def has_target(workflow: Workflow, name: str) -> bool:
    return name in workflow.dag_settings.targets


def target_files(workflow: Workflow, named: Iterable[str]) -> list[str]:
    """The files that these targets ask for, by their own names or by a rule's."""
    rules = {rule.name: rule for rule in workflow.rules}
    return [
        str(path) for name in named for path in (rules[name].output or rules[name].input if name in rules else [name])
    ]


def before_choosing_jobs(
    workflow: Workflow, prepare: Callable[[], None], callback: Callable[[list[Any]], None]
) -> None:
    """Call `prepare` before the graph is built, and `callback` with its jobs before Snakemake decides which run."""

    def build_with_callback() -> None:
        dag = workflow.dag

        async def choose_after_callback(*arguments: Any, **named: Any) -> None:
            callback(list(dag.jobs))
            # With `bfs`, Snakemake skips the reasons of every job after one that runs. Where only an `ancient` input
            # joins the two, the later job would then not run, even if it is forced.
            _patch(dag, "bfs", lambda *_: ())
            try:
                await choose(*arguments, **named)
            finally:
                del dag.bfs

        choose = _patch(dag, "update_needrun", choose_after_callback)
        prepare()
        build()

    build = _patch(workflow, "_build_dag", build_with_callback)


def force(workflow: Workflow, job: Any) -> None:
    """Do what --forcerun does for this job."""
    workflow.dag.forcefiles.update(job.output)


def ignore_dates(job: Any) -> None:
    """Keep the job from running only because an input is newer than its outputs. No rerun trigger turns that off."""
    kind: type = type(job)
    job.__class__ = _always_newer(kind)


@cache
def _always_newer(kind: type) -> type:
    async def never(job: Any) -> float:
        return math.inf

    _required(kind, "output_mintime")
    return type(kind.__name__, (kind,), {"__slots__": (), "output_mintime": property(never)})


def rules_by_param(workflow: Workflow, name: str) -> dict[Any, Any]:
    """The function that each rule has as that param, if it has one."""
    return {rule: found for rule in workflow.rules if callable(found := rule.params.get(name))}


def rule_named(workflow: Workflow, name: str) -> Any:
    return workflow.get_rule(name)


def wildcard_names(rule: Any) -> set[str]:
    return set(rule.wildcard_names)


def inputs_of(rule: Any, wildcards: Mapping[str, str]) -> tuple[dict[str, Any], list[str]]:
    """The named inputs of one of the rule's jobs as the rule spells them, and those that are marked `ancient`."""
    inputs = _expanded_inputs(rule, _own(rule, wildcards))[0]
    return _plain(inputs), [str(path) for path in inputs if path.is_ancient]


def _own(rule: Any, wildcards: Mapping[str, str]) -> frozenset[tuple[str, str]]:
    return frozenset((name, wildcards[name]) for name in rule.wildcard_names)


@cache
def _expanded_inputs(rule: Any, wildcards: frozenset[tuple[str, str]]) -> Any:
    """Both our graph and Snakemake's need these, and they are most of the work of building either."""
    return type(rule).expand_input(rule, dict(wildcards))


def outputs_of(rule: Any, wildcards: Mapping[str, str]) -> dict[str, Any]:
    return _plain(rule.expand_output(dict(_own(rule, wildcards)))[0])


def _plain(files: Any) -> dict[str, Any]:
    return {name: str(one) if isinstance(one, str) else list(map(str, one)) for name, one in files.items()}


def producer(rules: Iterable[Any], path: str) -> tuple[Any, dict[str, str]] | None:
    """The one of these rules that Snakemake would choose to make the file, and the wildcards of its job."""
    found = [rule for rule in rules if path.endswith(_endings(rule)) and rule.is_producer(path)]
    return (rule := max(found), rule.get_wildcards(path)) if found else None


@cache
def _endings(rule: Any) -> tuple[str, ...]:
    return tuple(str(path.constant_suffix()) for path in rule.output)


def redirect_inputs(rule: Any, place: Callable[[str], str]) -> None:
    """Have the rule's jobs read each input from its `place`. An input function could do so for one input only."""

    def moved(file: Any) -> Any:
        if (path := place(str(file))) == file:
            return file
        new = type(file)(path, file.rule)
        new.clone_flags(file)
        return new

    def redirected(wildcards: Mapping[str, str], groupid: object = None) -> Any:
        inputs, *others = _expanded_inputs(rule, _own(rule, wildcards))  # none of them depends on a group
        return type(inputs)(toclone=inputs, custom_map=moved), *others

    _patch(rule, "expand_input", redirected)


def remember_lookups(workflow: Workflow) -> None:
    """Snakemake works these out anew for each job, or each of its files or resources. No answer ever changes."""
    functions = [("common", "get_function_params"), ("rules", "get_function_params"), ("sourcecache", "parse_uri")]
    owners = [(sys.modules[f"snakemake.{module}"], name) for module, name in functions]
    for owner, name in [*owners, (workflow.dag.output_index, "match_producers")]:
        _patch(owner, name, cache(_required(owner, name)))


def check_script_once(workflow: Workflow, rules: Container[Any]) -> None:
    """Before a run, Snakemake opens each job's script to see that it is there. These rules all have the same one."""

    def once(check: Callable[[Any], None], seen: set[Any], job: Any) -> None:
        if job.rule not in seen or job.rule not in rules:
            seen.add(job.rule)
            check(job)

    for processor in _required(workflow.dag, "dag_processors"):
        _patch(processor, "process_job", partial(once, _required(processor, "process_job"), set()))


def forget_files(workflow: Workflow) -> None:
    """Snakemake remembers which files exist, and its `clear` keeps which folders it has listed."""
    workflow.iocache.deactivate()


def skip_lock(workflow: Workflow) -> None:
    """Do what --nolock does."""
    _patch(workflow.persistence, "lock", workflow.persistence.noop)


def amend_slurm_states(workflow: Workflow, amend: Callable[[dict[str, str]], dict[str, str]]) -> None:
    """Pass the jobs' states, by their ids, through `amend` before the SLURM executor acts on them."""

    async def amended(*arguments: Any) -> tuple[Any, Any]:
        states, seconds = await query(*arguments)
        return states and amend(states), seconds

    if runs_jobs(workflow) and workflow.executor_plugin.name == "slurm":
        query = _patch(sys.modules["snakemake_executor_plugin_slurm"], "query_job_status", amended)


def names_taken(workflow: Workflow, tables: Path) -> set[str]:
    """The rules that have been read so far, as the Snakefile that is being read calls them, and their tables."""
    rules = workflow.modifier.rule_proxies._rules
    outputs = (Path(path.replace("{setup}", "")) for rule in rules.values() for path in rule.output)
    return set(rules) | {path.stem for path in outputs if path.parent == tables}


def limit(workflow: Workflow, resource: str) -> int | None:
    """What --resources or `set_limit` allows, or None."""
    given = workflow.global_resources.get(resource)
    return None if given is None else given.value


def set_limit(workflow: Workflow, resource: str, value: int) -> None:
    """Do what --resources does."""
    workflow.register_resource(resource, value)


def jobs_to_run(workflow: Workflow) -> list[Any]:
    return list(workflow.dag.needrun_jobs())


def join_groups(workflow: Workflow, groups: Iterable[str]) -> None:
    """Do what --group-components does, so that all jobs of each group share one cluster job, unless the user says."""
    settings = workflow.group_settings
    _patch(settings, "group_components", dict.fromkeys(groups, 10**6) | dict(settings.group_components))


def group_size(workflow: Workflow, job: Any) -> int:
    """How many jobs share this one's cluster job. It is 1 until the groups are formed."""
    group = workflow.dag.get_job_group(job)
    return len(group.jobs) if group else 1


def stop_polling(workflow: Workflow) -> None:
    """Lift the default limit of 100 jobs a second, which no flag does.

    Under any limit, every job that ends adds a timer that wakes the scheduler each second for the rest of the run.
    """
    settings = workflow.scheduling_settings
    if (rate := settings and settings.max_jobs_per_timespan) and (rate.max_jobs, rate.timespan) == (100, 1):
        settings.max_jobs_per_timespan = None


def running_jobs(dag: Any) -> list[Any]:
    return list(dag.workflow.scheduler.running)


def job_model(job: Any) -> tuple[str, bool]:
    """The model of a job or a group of jobs, if it has one, and whether it runs in that model's worker."""
    first = _members(job)[0]
    return first.wildcards.get("model") or "", bool(first.resources.get("model_worker"))


def job_order(job: Any) -> str:
    """Puts jobs of one priority in the same order in every run."""
    return min(str(member.log or member.output) for member in _members(job))


def _members(job: Any) -> list[Any]:
    return list(job.jobs) if job.is_group() else [job]

"""Converts the results of earlier releases, once, so that their finished jobs stay current and need no model again.

Only stamps and a few small indexes are written: every table, tensor and detector is read as it was stored. A job whose
result today's code would correct loses its stamp, and so runs again.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from anchorprobe.answers.supplied import split_reasoning
from anchorprobe.config.paths import Wildcards
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import Checkpoint, stored_parts
from anchorprobe.models.local import local_revision, model_files
from anchorprobe.models.replies import has_unfinished
from anchorprobe.runner.corrections import wrong_files
from anchorprobe.runner.graph import Graph
from anchorprobe.runner.stamps import SMALL_BYTES, JobSpec, Stamp, Stamps, read_stamp
from anchorprobe.runtime.storage import FORMAT, digest, read_json, read_notes, read_table, write_json
from anchorprobe.steps.experiments import ExperimentSettings
from anchorprobe.steps.samples import Label, list_shards
from anchorprobe.steps.sources import DrawQuestions, ledger_beside
from anchorprobe.study.setups import robustness_setups
from anchorprobe.study.study import Study
from anchorprobe.text import UNSPACED, split_options

Changes = dict[Path, dict[str, Any] | None]  # the JSON files to write, in order; None deletes one
_CHECKED = ("questions", "label", "chat")  # the versions whose changes `_stands` can look for
Describe = Callable[[str], JobSpec | None]


def converted(study: Study, describe: Describe, may_write: bool) -> Stamps:
    """Convert the study's results, and return their stamps. Unless it `may_write`, as in a dry run, no file changes.

    Even then the few new outputs are added where that is possible, or Snakemake would plan to make them.
    """
    changes = _changes(study, describe)
    for path, content in changes.items():
        if may_write and content is None:
            path.unlink(missing_ok=True)
        elif content and may_write:
            write_json(path, content)
        elif content and not (path.exists() or path.is_relative_to(study.paths.stamps)):
            with suppress(OSError):
                write_json(path, content)
    return Stamps(study.paths, {} if may_write else changes)


def _changes(study: Study, describe: Describe) -> Changes:
    """What converting the study's results changes. A job that the study does not have now is left for later."""
    stamps, found = Stamps(study.paths), Changes()
    older = {job: study.paths.stamp(job) for job in stamps.jobs if (stamps.read(job) or {}).get("format") == 1}
    for path in study.paths.root.glob(".stamps/*.json"):  # where format 1 kept them
        if hidden := read_stamp(path):
            job = "/".join([hidden["rule"], *filter(None, Wildcards(**hidden["wildcards"]))])
            if study.paths.stamp(job).exists():
                found[path] = None
            else:
                older[job] = path
    for job, path in older.items():
        if (spec := describe(job)) and (old := read_stamp(path)):
            stamp = _from_format_1(study, stamps, spec, old) if "stage" in old else _from_format_2(stamps, spec, old)
            stamp = stamp if stamp and _stands(study, spec) else None
            found |= _by_products(spec) if stamp else {}
            features = job.replace("activations", "features", 1)
            if stamp and spec.step.name == "activations" and not (features in older or stamps.read(features)):
                found |= _features(stamps, spec, stamp, describe(features))
            stamp = stamp and stamp | {"versions": _raised(spec, stamp["versions"])}
            found |= {study.paths.stamp(job): stamp} | ({path: None} if "stage" in old else {})
    for job in (job for job in stamps.jobs if job.startswith(("questions/", "exact_tokens/", "label/"))):
        if job not in older and (spec := describe(job)) and (old := stamps.read(job)):
            raised = {study.paths.stamp(job): old | {"versions": _raised(spec, old["versions"])}}
            if old not in raised.values() and Stamps(study.paths, raised).is_current(spec) and _stands(study, spec):
                found |= raised
    for spec in filter(None, (describe(job) for job in {*stamps.jobs, *older} if job.count("/") > 1)):
        if wrong := wrong_files(spec):  # its outputs are moved away, or replaced
            shards = [path for path in wrong if path not in spec.outputs.paths()]
            found |= dict.fromkeys([study.paths.stamp(spec.name), *shards])
    return found | {study.paths.root / "defaults.json": None}


def stored_variants(study: Study, graph: Graph) -> list[Path]:
    """What format 3 kept of `robustness`, a file for each run, if all of those still hold. They need no model."""
    stamps, setups = Stamps(study.paths), robustness_setups(study)
    varied = study.under(setups[0].suffix)
    methods = varied.chosen_methods if study.detectors else []
    now = {
        "setups": ["study", *(one.name for one in setups)],
        "experiments": [
            ExperimentSettings.of(study, one.name).model_dump(mode="json") for one in varied.chosen_experiments
        ],
        "methods": {one.name: [one.version, study.registry.source(one)] for one in methods},
        "seeds": study.detector_options.seeds,
        "fewest": study.experiments.fewest,
    }
    files = []
    for model, dataset in varied.runs:
        if not (stamp := stamps.read(f"variants/{model}/{dataset}")) or stamp["versions"]["variants"] != 2:
            return []
        then = {key: stamp["settings"][key] for key in now} | {"setups": list(stamp["settings"]["setups"])}
        sources = graph.behind(study.paths.root / name for name in stamp["inputs"]).values()
        if then != now or not (
            stamps.agree(stamp["inputs"] | stamp["outputs"]) and all(map(stamps.is_current, sources))
        ):
            return []
        files += [study.paths.root / name for name in stamp["outputs"]]
    return files if all(map(Path.exists, files)) else []


def _raised(spec: JobSpec, versions: dict[str, int]) -> dict[str, int]:
    """The versions of a job that `_stands`. The first rules of reading and labelling are past checking."""
    return versions | {
        name: now for name, now in spec.step.versions().items() if name in _CHECKED and versions.get(name) != 1
    }


def _by_products(spec: JobSpec) -> Changes:
    if spec.step.name != "generate":
        return {}
    listed = list_shards(spec.outputs.untouched.with_suffix(""))
    return {spec.outputs.untouched: listed, spec.outputs.reader_spans: {"reader": None, "spans": []}}


def _features(stamps: Stamps, activations: JobSpec, stamp: Stamp, features: JobSpec | None) -> Changes:
    """A run without detectors had no job `features`, since `activations` listed its untouched pass."""
    index = read_json(activations.outputs.index) if activations.outputs.index.exists() else {}
    found: Changes = {}
    if features and {"untouched", "gap"} & set(index):
        found[features.outputs.index] = index | {"format": FORMAT, "shards": [], "conditions": ["clean"], "reduced": []}
    if features and (found or not features.outputs.index.exists()):
        inputs = {name: value for name, value in stamp["inputs"].items() if not name.endswith(".safetensors")}
        own = {"versions": features.step.versions(), "settings": {"sites": stamp["settings"]["sites"]}}
        found[stamps.paths.stamp(features.name)] = own | {"inputs": inputs, "outputs": {}}
    return found


def _from_format_2(stamps: Stamps, spec: JobSpec, old: Stamp) -> Stamp:
    rule, settings, versions = spec.name.partition("/")[0], dict(old["settings"]), old["versions"]
    inputs, outputs = (
        {name: _rehashed(stamps, name, one) for name, one in old[part].items()} for part in ("inputs", "outputs")
    )
    whole = ".".join(settings.pop("whole", None) or ())
    for gone in ("before_knockouts", "p_true", "attention", "sampled"):
        settings.pop(gone, None)
    unread = {"probes": ("activations/index.json",), "activations": ("probes.csv", f"/{whole}/probes.safetensors")}
    inputs = {name: value for name, value in inputs.items() if not name.endswith(unread.get(rule, ()))}
    if spec.step.name == "shared_pass":
        settings, versions = {"shared": rule, "options": settings}, versions | {"activations": 1}
    return {"versions": versions, "settings": settings, "inputs": inputs, "outputs": outputs}


def _rehashed(stamps: Stamps, name: str, stored: str) -> str:
    """Format 2 hashed only 16 blocks of a large file."""
    path, blocks = stamps.paths.root / name, 16
    if not path.is_file() or (size := path.stat().st_size) <= SMALL_BYTES:
        return stored
    sampled = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for block in range(blocks):
            file.seek((size - SMALL_BYTES // blocks) * block // (blocks - 1))
            sampled.update(file.read(SMALL_BYTES // blocks))
    return stamps.hash(path) if sampled.hexdigest()[:24] == stored else stored


def _from_format_1(study: Study, stamps: Stamps, spec: JobSpec, old: Stamp) -> Stamp | None:
    """Such a stamp has only a hash of the settings. That no input has changed since is known from the dates alone."""
    if any(number != 1 for name, number in spec.step.versions().items() if name not in _CHECKED):
        return None
    version = min(2, spec.step.version)
    settings = _format_1_settings(study, spec, Wildcards(**old["wildcards"]))
    if settings is None or digest({"stage": old["stage"], "version": version} | settings) != old["settings"]:
        return None
    outputs = list(filter(Path.exists, spec.outputs.paths()))
    later = ("untouched.json", "reader_spans.json", "features/index.json")  # a dry run may have added these since
    inputs = [path for path in spec.shaping_inputs if path.exists() and not path.as_posix().endswith(later)]
    if any(source.stat().st_mtime > made.stat().st_mtime for source in inputs for made in outputs):
        return None
    # Each job of a run chose the precision that suited its own device.
    index = spec.step.shard_folder(spec.outputs) / "index.json"
    if index.exists() and read_json(index)["dtype"] != read_notes(spec.inputs.samples)["dtype"]:
        return None
    if spec.step.name == "resolve_model":
        _keep_dated_revisions(spec.outputs.model)
    return stamps.of(spec)


def _format_1_settings(study: Study, spec: JobSpec, job: Wildcards) -> dict[str, Any] | None:
    """The job's settings in the form that they had then. None for a job that needs no model, or has been corrected."""
    now, parts = spec.step.settings, stored_parts(study.paths.checkpoint(job.model))
    if (now.get("fitting") or now.get("main", {}).get("probe", {})).pop("recipe", "tuned") != "tuned":
        return None
    dtype = {"dtype": study.models[job.model].dtype} if job.model in study.models else {}
    match spec.step.name:
        case "resolve_model":  # a local folder's revision was a setting
            for key, revision in [("id", "revision"), ("adapter", "adapter_revision")]:
                now[revision] = part.revision if (part := parts.get(now[key])) and part.local else now[revision]
            return now if now["adapter"] else {key: now[key] for key in ("id", "revision")}
        case "download_dataset":
            return now if now["hub"] else {"revision": now["revision"]}
        case "generate" if any(part.adapts_vocabulary for part in parts.values()):
            return None  # such an adapter was merged into both of two tied matrices
        case "download_weights" | "questions" | "prompts" | "generate" | "label" | "knockout":
            return now
        case "exact_tokens":
            spans = {key: value for key, value in now["spans"].items() if value is not None}
            return now | {"spans": {key: value for key, value in spans.items() if not key.startswith("reader")}}
        case "activations":
            return {key: value for key, value in now.items() if (key, value) != ("renormalise", True)} | dtype
        case "training_knockouts" | "features":
            return now | dtype
        case "probes":
            return now.pop("fitting") | now
        case "intervene" | "refit":
            prompt = {"prompt": now["prompt"]} if job.experiment == "knowledge_boundary" else {}
            return now["main"] | dtype | now["experiment"]["options"] | prompt
    return None


def _keep_dated_revisions(model: Path) -> None:
    """A local model's revision was a hash of sizes and dates. It stays the name of the contents that had those."""
    ledger = ledger_beside(model)
    for part in stored_parts(model).values():
        files = (
            [(file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in model_files(part.folder)]
            if part.local
            else []
        )
        if digest(files)[:40] == part.revision:
            with suppress(OSError, AnchorprobeError):  # results may be read-only
                contents, known = local_revision(part.folder, ledger), read_json(ledger)
                write_json(ledger, known | {"revisions": known["revisions"] | {contents: part.revision}})


def _stands(study: Study, spec: JobSpec) -> bool:
    """Whether today's rules read the questions, tokenize supplied answers and grade as those of the stored result did.

    A result that cannot be checked, because its inputs are gone, stands.
    """
    with suppress(AnchorprobeError, OSError):
        if "chat" in spec.step.versions() and has_unfinished(study.paths.replies):
            return False
        if isinstance(spec.step, DrawQuestions):
            return _same_questions(spec, spec.step)
        if isinstance(spec.step, Label):
            return _same_labels(spec, spec.step)
        if spec.step.name == "generate":
            return _same_supplied_tokens(spec)
        if spec.step.name == "resolve_model":  # all of the model's jobs follow
            return not Checkpoint.load(spec.outputs.model).was_run_wrongly
    return True


def _same_questions(spec: JobSpec, step: DrawQuestions) -> bool:
    stored = read_table(spec.outputs.questions)
    rows = step.file or (spec.name.partition("/")[2] if step.source else spec.inputs.download[0])
    is_format_1 = "rules" not in stored.attrs
    try:
        now = step.draw(rows)
    except AnchorprobeError:  # a file that is refused today was misread
        return isinstance(rows, Path) and not rows.exists()
    compared = now.columns.intersection(["question", "split", "context", "given", "given_label", "history"])
    # The jobs after these took such questions and responses apart in another way.
    is_odd = any(UNSPACED.search(question) or split_options(question)[1] for question in stored.question)
    is_odd |= any(split_reasoning(response)[1] != response for response in stored.get("given", []))
    return (
        now[compared].astype("str").equals(stored.reindex(columns=compared).astype("str"))
        and list(now.gold) == list(map(list, stored.gold))
        and [list(map(list, one)) for one in stored.get("spans", [])] == list(now.get("spans", []))
        and not (is_format_1 and is_odd)
    )


def _same_supplied_tokens(spec: JobSpec) -> bool:
    notes = read_notes(spec.outputs.answers)
    if not (notes.get("own_responses") and notes["style"] == "chat"):
        return True
    from anchorprobe.answers.generate import response_format  # imports transformers

    answers = read_table(spec.outputs.answers)
    form = response_format(Checkpoint.load(spec.inputs.model), answers)
    supplied = answers[answers.excluded.isna() & (answers.given != "")]
    return all(form.given(row.given).ids == list(row.answer_ids) for row in supplied.itertuples())


def _same_labels(spec: JobSpec, step: Label) -> bool:
    from anchorprobe.labels.refusals import is_refusal
    from anchorprobe.labels.samples import label_samples

    stored = read_table(spec.outputs.samples)
    if step.labels.judge or step.labels.entailment:  # that model is not asked again, and has graded no refusal
        return bool(stored.refused.eq(stored.response.map(is_refusal)).all())
    questions, spans = read_table(spec.inputs.questions), read_table(spec.inputs.spans)
    now = label_samples(questions, spans, step.labels, None, step.kind, step.corrections)
    return now[["correct", "refused"]].equals(stored[["correct", "refused"]])

"""`anchorprobe check`: finds what would stop a study, and shows what the model will be asked. No model is loaded."""

import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from anchorprobe.answers.prompts import load_tokenizer, passage_problem, tokenize_prompts
from anchorprobe.answers.thinking import thinking_problem
from anchorprobe.config.options import SpanOptions
from anchorprobe.config.paths import Wildcards
from anchorprobe.engine.model.architecture import SITES
from anchorprobe.engine.model.kernels import refuse_kernel_formats
from anchorprobe.errors import AnchorprobeError
from anchorprobe.labels.corrections import describe_corrections, doubtful_labels
from anchorprobe.labels.gaps import ADVICE, empty_split, too_few_marked
from anchorprobe.labels.rules.grading import kind_of
from anchorprobe.labels.samples import labelled_by_rule
from anchorprobe.models.checkpoints import resolve
from anchorprobe.models.preflight import preflight
from anchorprobe.report.samples import marked
from anchorprobe.runtime.cuda import gpu_problem
from anchorprobe.runtime.storage import read_table
from anchorprobe.spans.exact_tokens import find_exact_tokens
from anchorprobe.steps.sources import DrawQuestions
from anchorprobe.study.study import Study
from anchorprobe.tables.breakdown import values_by
from anchorprobe.tables.describe import columns_table
from anchorprobe.text import UNSPACED, words, zipf

SHOWN = 3
HUB_ROWS = 1000  # of a dataset that is not built in, which may be of any size


def check_study(study: Study) -> Iterator[str | AnchorprobeError]:
    """Yield the lines that `check` prints, and an error for each problem that it finds."""
    questions = {}
    if problem := gpu_problem(study.compute.device):
        yield AnchorprobeError(problem)
    for name in study.datasets:
        try:
            questions[name] = found = _questions(study, name)
        except AnchorprobeError as error:
            yield error
            continue
        splits = ", ".join(f"{(found.split == split).sum()} {split}" for split in ("train", "validation", "test"))
        dropped = ", ".join(f"{count} {reason}" for reason, count in found.attrs["dropped"].items() if count)
        part = f" among its first {HUB_ROWS} rows" if study.datasets[name].hub else ""
        drawn = f"{len(found)} of {found.attrs['available']} questions{part}"
        yield f"Dataset {name}: {drawn} ({splits}). Left out: {dropped or 'none'}."
        yield f"  {found.group.nunique()} groups, each in one split."
        yield from (f"  {line}" for line in columns_table(found.attrs["fields"]))
        if name in study.marked_datasets:
            yield f"  {found.spans.map(len).gt(0).sum()} responses have spans, so it trains a detector of every token."
        else:
            yield from _answers_and_language(study, name, found)
        if cause := (too_few_marked if name in study.marked_datasets else empty_split)(found):
            yield AnchorprobeError(f"The dataset {name} cannot be probed. {cause}")
    if study.by and len(questions) == len(study.datasets):
        try:
            levels = values_by(study.by, questions)
            yield f"By {study.by!r}: {max(one.nunique() for one in levels.values())} values, in {', '.join(levels)}."
        except AnchorprobeError as error:
            yield error
    for name in study.models:
        try:
            yield from _model(study, name, questions)
        except AnchorprobeError as error:
            yield error
    try:
        yield from _labels(study, questions)
    except AnchorprobeError as error:
        yield error
    try:
        if study.spans.answer == "reader" and study.runs:
            yield f"\nReader: {resolve(study.spans.reader, study.spans.reader_revision).id} can be had."
    except AnchorprobeError as error:
        yield error


def _answers_and_language(study: Study, name: str, questions: pd.DataFrame) -> Iterator[str | AnchorprobeError]:
    graded = questions[questions.gold.map(len) > 0]
    kinds, stated = Counter(map(kind_of, graded.gold, graded.question)), study.datasets[name].kind
    yield (
        f"  Kind of answer: {stated}, as stated."
        if stated
        else "  Kind of answer, inferred: "
        + (", ".join(f"{kind} ({count})" for kind, count in kinds.most_common()) or "none, since all rows have labels")
    )
    if name in study.long_datasets:
        yield "  It trains a detector of every token, on whole replies that are graded."
    keyed = questions.question[(questions.subject == "") | (study.spans.question == "key_words")]
    heard = [word for question in keyed[:200] for word in words(question) if word.text.isalpha()]
    unknown = [word for word in heard if zipf(word.plain) <= 2]
    if len(unknown) > 0.4 * len(heard) and study.spans.question != "llm" and name not in study.long_datasets:
        yield (
            "  Warning: key words are chosen by their rarity in English, Chinese or Japanese, and will not work for "
            "these questions. Give them a `subject` column, or set spans.question to llm."
        )
    if (
        study.spans.answer == "reader"
        and study.spans.reader == SpanOptions().reader
        and questions.question.map(UNSPACED.search).notna().mean() > 0.5
    ):
        yield "  Warning: the default reader knows only English. Set spans.answer to whole, or name another reader."


def _labels(study: Study, questions: dict[str, pd.DataFrame]) -> Iterator[str]:
    """The least certain labels of the responses that exist so far: a finished run's, or the dataset's own."""
    answered, labelled = {}, []
    for model, dataset in study.runs:
        if (file := study.paths.run(model, dataset).samples).exists():
            answered[f"{model}/{dataset}"] = read_table(file)
            labelled.append(answered[f"{model}/{dataset}"])
        elif "given" in (own := questions.get(dataset, pd.DataFrame())):
            labelled.append(own.rename(columns={"given": "response"}).assign(excluded=None))
            unlabelled = labelled[-1][own.given_label.isna()]
            answered[dataset] = labelled_by_rule(
                unlabelled, study.labels.matching == "loose", study.datasets[dataset].kind
            )
    for name, samples in answered.items():
        if len(rows := doubtful_labels(samples)[:SHOWN]):
            yield f"\nThe least certain labels of {name}. To overrule any, see labels.corrections."
        for row in rows.itertuples():
            verdict = f"{'right' if row.correct else 'wrong'} by {row.label_rule}"
            yield f"  {row.question[:100]!r}: {row.response[:100]!r} is {verdict}; gold {row.gold[:100]!r}"
    if said := describe_corrections(study.labels.corrections, labelled):
        yield f"\nOf the answers so far: {said}"


def _questions(study: Study, name: str) -> pd.DataFrame:
    options = study.datasets[name]
    with tempfile.TemporaryDirectory() as folder:
        source: Path | str = study.data_file(name) or name
        if study.on_hub(name):
            from anchorprobe.questions import hub  # imports `datasets`, which is slow

            source, notes = Path(folder, f"{name}.jsonl"), Path(folder, "source.json")
            if options.hub:
                hub.download_any(options.hub, options.revision, options.columns, source, notes, HUB_ROWS)
            else:
                hub.download_benchmark(name, options.revision, source, notes)
        return DrawQuestions.of(study, Wildcards(dataset=name)).draw(source)


def _model(study: Study, name: str, questions: dict[str, pd.DataFrame]) -> Iterator[str | AnchorprobeError]:
    options = study.models[name]
    model = resolve(options.id, options.revision, options.adapter, options.adapter_revision)
    model, architecture = preflight(model, study.probe.sites, study.needs_only_default_cut)
    refuse_kernel_formats(model.folder, on_gpu=study.compute.device != "cpu")  # a job's machine may have one
    tokenizer = load_tokenizer(model)
    merged = f" with {model.adapter.id}" if model.adapter else ""
    yield f"\nModel {name}: {model.id}{merged}, revision {model.revision[:12]}, {model.layers} layers."
    sites = ", ".join(site for site in SITES if site not in architecture.missing_sites)
    quantised = f", quantised by {model.quantisation}" if model.quantisation else ""
    yield f"  {model.parameters:,} parameters{quantised}. Sites: {sites}."
    yield f"  Backend: {model.backend}" + (f", since {architecture.why_plain}." if architecture.why_plain else ".")
    if warning := thinking_problem(tokenizer, study.prompt_for(name), name, bool(study.detectors)):
        yield f"  {warning}"
    # An LLM extractor is not asked, since that may cost money.
    question = "key_words" if study.spans.question == "llm" else study.spans.question
    spans = SpanOptions(question=question, key_word_share=study.spans.key_word_share, answer="whole")
    seen = set()
    for dataset, rows in questions.items():
        if warning := passage_problem(rows, study.prompt_for(name, dataset), dataset):
            yield f"  {warning}"
        prompts = tokenize_prompts(
            rows[:100].drop(columns=rows.attrs["others"]),
            tokenizer,
            study.prompt_for(name, dataset),
            model.max_positions,
        )
        if prompts.excluded.eq("prompt_too_long").all():
            yield AnchorprobeError(f"The prompts of {dataset} are too long for {name}. {ADVICE['prompt_too_long']}.")
        prompts = prompts[:SHOWN]
        if prompts.attrs["prompt"] not in seen:
            seen.add(prompts.attrs["prompt"])
            yield f"  Its prompt ({prompts.attrs['style']}):"
            yield from (f"  | {line}" for line in prompts.attrs["prompt"].split("\n"))
        if dataset in study.long_datasets:
            continue
        caveat = " (the extractor may choose others)" * (question != study.spans.question)
        yield f"  From {dataset}, with the exact tokens in brackets{caveat}:"
        unanswered = prompts.assign(response="", truncated=False, answer_ids=[[]] * len(prompts))
        samples = find_exact_tokens(
            unanswered.assign(answer_offsets=unanswered.answer_ids), spans, None, study.seed, None
        )
        for prompt, sample, gold in zip(prompts.itertuples(), samples.itertuples(), rows.gold, strict=False):
            pieces = marked(prompt.question, (prompt.prompt_offsets[at] for at in sample.question_tokens))
            tokens = [tokenizer.decode([sample.input_ids[at]]) for at in sample.question_tokens]
            passage = f"; a passage of {len(sample.context_tokens)} tokens" * bool(sample.context)
            yield "    " + "".join(f"[{piece}]" if at % 2 else piece for at, piece in enumerate(pieces))
            yield f"      tokens {tokens}; gold {gold[:3]}{passage}" + (
                f"; excluded: {sample.excluded}" * pd.notna(sample.excluded)
            )

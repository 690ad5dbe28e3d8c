"""A detector in an application: on several threads, on a compiled model, and on responses that go on."""

import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pandas as pd
import pytest
import torch
from studies import Project, tiny_study
from tiny import NAMES, WORDS, any_layout, made_up_questions, save_model, save_reader, write_jsonl
from transformers import AutoModelForCausalLM, AutoTokenizer

from anchorprobe import Detector, Engine, Trace
from anchorprobe.detectors.scoring.base import Answers
from anchorprobe.detectors.scoring.names import claim_samples

GREEDY = {"max_new_tokens": 3, "do_sample": False}
QUESTIONS = [row["question"] + " really?" * (number % 3) for number, row in enumerate(made_up_questions(12, seed=5))]
same = partial(pd.testing.assert_frame_equal, atol=2e-3)


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    """Its detector learns from supplied answers that are longer than the prompt's budget."""
    folder = tmp_path_factory.mktemp("in_use")
    project = Project(folder, tiny_study(folder, samples=200), warm)
    rows = [
        row | {"response": " ".join(WORDS[number % 20 :][:9]), "correct": number % 20 < 12}
        for number, row in enumerate(made_up_questions(200))
    ]
    project.config["datasets"]["mine"]["path"] = write_jsonl(folder / "own.jsonl", rows)
    project.config["models"]["one"]["id"] = save_model(folder / "model", tie_word_embeddings=False)
    project.config |= {"prompt": {"max_new_tokens": 3}, "spans": {"reader": save_reader(folder / "reader")}}
    project.config |= {"probe": {"c": [0.1]}, "detectors": {"seeds": 1, "p_true": False, "attention": False}}
    project.run("my results/detectors/one/mine/card.md")
    return project


@pytest.fixture
def model(study):
    return AutoModelForCausalLM.from_pretrained(study.config["models"]["one"]["id"])


@pytest.fixture
def load(study):
    tokenizer = AutoTokenizer.from_pretrained(study.config["models"]["one"]["id"])
    return lambda model: Detector.load(study.results / "detectors/one/mine", model=model, tokenizer=tokenizer)


def watched_scores(detector, model, questions, **more):
    with detector.watch() as watched:
        output = model.generate(**detector.inputs(questions), **GREEDY | more)
    return watched.scores(output)


def test_the_card_gives_the_length_of_the_answers_that_it_learnt_from(study):
    card = (study.results / "detectors/one/mine/card.md").read_text()
    assert "answers that came with the data, of 9 tokens in the median and 9 at most" in card and "short" not in card


def test_a_response_that_is_scored_only_in_part_is_not_accepted(load, model):
    detector, endings = load(model), ["", "\nQuestion: kefer", "\n- Passage: kefer", " <think> kefer"]
    found = detector.score(QUESTIONS[:1] * 4, [" ".join(WORDS[:9]) + ending for ending in endings], risk=0.9)
    assert list(found.note) == ["", *["partly_scored"] * 3] and list(found.accept) == [True, False, False, False]

    inputs, (end, *_) = detector.inputs(QUESTIONS), detector._about.end_ids
    script = torch.tensor([[20, end, end], [20, end, 21]] * 6)

    def scripted(ids, scores):
        return torch.nn.functional.one_hot(script[:, ids.shape[1] - inputs.input_ids.shape[1]], scores.shape[1]).float()

    found = watched_scores(detector, model, QUESTIONS, logits_processor=[scripted], eos_token_id=None)
    assert list(found.note) == ["unfamiliar", "partly_scored"] * 6  # it learnt from longer answers


@pytest.mark.parametrize("method", ["combined", "combined_knockout", "pr"])
def test_claims_cover_the_whole_response_and_equal_each_one_read_alone(load, model, method):
    detector = load(model)
    response = f"<think>Hm</think> in {NAMES[0]}?\nQuestion: is {NAMES[1]} <think> in  {NAMES[2]} {NAMES[3]}"
    table = detector.claims("What is the colour of badan?", response, method=method).table
    assert list(table.text) == [NAMES[0], NAMES[1], f"{NAMES[2]} {NAMES[3]}"]
    line = f"in {NAMES[0]}? Question: is {NAMES[1]} in {NAMES[2]} {NAMES[3]}"
    row = detector._rows(["What is the colour of badan?"], [f"<think>Hm</think> {line}"])
    parts = claim_samples(detector._scorer.one(row, True, "").samples.iloc[0], line)
    alone = [detector._scorer.results(Answers(parts[at : at + 1]), *detector._offered(method)[:2]) for at in range(3)]
    assert list(table.p_hallucination) == pytest.approx(list(pd.concat(alone).p_hallucination), abs=1e-4)


def test_threads_get_the_serial_results_and_leave_the_model_as_it_was(load, model):
    detector, engine = load(model), Engine(model)
    inputs, traces = detector.inputs(QUESTIONS), [Trace([1, *range(5, 15)], [9], [3])]
    calls = [
        lambda: detector.score(QUESTIONS),
        lambda: detector.score(QUESTIONS[:5], ["badan kefer"] * 5, method="pr"),
        lambda: watched_scores(detector, model, QUESTIONS[3:]),
        lambda: watched_scores(detector, model, QUESTIONS[3:]),
        lambda: pd.DataFrame(model.generate(**inputs, **GREEDY)),
        lambda: pd.DataFrame(engine.read(traces, ["mlp"])["mlp"].flatten(1)),
    ]

    def state():
        hooks = sum(len(one._forward_hooks) + len(one._forward_pre_hooks) for one in model.modules())
        return hooks, model.config._attn_implementation, torch.backends.cuda.cudnn_sdp_enabled()

    serial, before, interval = [call() for call in calls], state(), sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(len(calls)) as pool:
            found = list(pool.map(lambda call: [call() for _ in range(5)], calls))
    finally:
        sys.setswitchinterval(interval)
    for expected, results in zip(serial, found, strict=True):
        for result in results:
            same(result, expected)
    assert state() == before


def waiting_together(detector, calls):
    """What each call returns or raises, if all have come before any can begin."""
    with ThreadPoolExecutor(len(calls)) as pool:
        with detector._lock:
            futures = list(map(pool.submit, calls))
            while len(detector._batcher._waiting) + sum(one.done() for one in futures) < len(calls):
                time.sleep(0.01)
        return [one.exception() or one.result() for one in futures]


def test_calls_that_wait_share_a_batch_and_get_their_own_tables(load, model, monkeypatch):
    detector, sizes = load(model), []
    calls = [
        partial(detector.score, QUESTIONS[0]),
        partial(detector.score, [QUESTIONS[1], "", QUESTIONS[2]], ["badan", "kefer", ""], risk=0.9),
        partial(detector.score, []),
        partial(detector.score, QUESTIONS[3:5], [" ".join(WORDS[:9])] * 2, risk=0.95),
        partial(detector.score, QUESTIONS[5], "badan", method="probe"),
    ]
    serial, blocks = [call() for call in calls], detector._scorer.blocks
    monkeypatch.setattr(detector._scorer, "blocks", lambda rows, *rest: sizes.append(len(rows)) or blocks(rows, *rest))
    for found, expected in zip(waiting_together(detector, calls), serial, strict=True):
        same(found, expected)
    assert sorted(sizes) == [1, 6] and not detector._batcher._waiting


def test_a_bad_call_fails_no_other_and_a_warning_is_its_callers(load, model, monkeypatch, caplog):
    detector = load(model)
    expected, samples = detector.score(QUESTIONS[0]), detector._scorer.samples

    def failing(prompts, *rest):
        if QUESTIONS[1] in list(prompts.question):
            raise ValueError(threading.get_ident())
        return samples(prompts, *rest)

    def noted(*given):
        threads.append(threading.get_ident())
        return detector.score(*given)

    threads, score = [], partial(partial, detector.score)
    monkeypatch.setattr(detector._scorer, "samples", failing)
    good, failed = waiting_together(detector, [score(QUESTIONS[0]), partial(noted, QUESTIONS[1])])
    same(good, expected)
    assert list(failed.args) == threads
    calls = [partial(noted, QUESTIONS[:1], [None]), score(QUESTIONS[0], risk=7), score([])]
    good, failed, _ = waiting_together(detector, calls)
    same(good, expected)
    assert "not 7" in str(failed) and [one.thread for one in caplog.records if "None" in one.msg] == threads[1:]


def test_generate_in_the_middle_of_an_engines_pass_is_not_disturbed(model):
    ids, engine, outputs = torch.tensor([[1, 5, 6, 7]]), Engine(model), []
    expected, own = model.generate(ids, **GREEDY), threading.current_thread()

    def meanwhile(*_):
        if threading.current_thread() is own:
            with ThreadPoolExecutor(1) as pool:
                outputs.append(pool.submit(model.generate, ids, **GREEDY).result())

    model.model.layers[1].register_forward_hook(any_layout(meanwhile))
    engine.read([Trace([1, 8, 9, 10], [3], [1])], ["mlp"])
    assert outputs and all(output.equal(expected) for output in outputs)


def test_a_generation_on_a_streaming_thread_is_watched(load, model):
    detector = load(model)
    with detector.watch() as watched, ThreadPoolExecutor(1) as pool:
        output = pool.submit(model.generate, **detector.inputs(QUESTIONS), **GREEDY).result()
    same(watched.scores(output), detector.score(QUESTIONS))


def compile_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")
    return model


def compile_layer(model):
    model.model.layers[1] = torch.compile(model.model.layers[1], backend="eager")
    return model


def patch_forward(model):
    forward = model.model.forward
    model.model.forward = lambda *arguments, **named: forward(*arguments, **named)
    return model


@pytest.mark.parametrize(
    "change",
    [
        compile_forward,
        compile_layer,
        lambda model: torch.compile(model, backend="eager"),
        lambda model: model.compile(backend="eager") or model,
        patch_forward,
    ],
    ids=["forward", "one layer", "wrapped", "in place", "patched"],
)
def test_a_compiled_or_patched_model_gives_the_same_scores(load, model, change):
    questions = QUESTIONS[:4]
    expected = load(model).score(questions)
    torch.compiler.reset()
    detector = load(model := change(model))
    model.generate(**detector.inputs(questions), **GREEDY)  # compiled before any hook is set
    same(watched_scores(detector, model, questions), expected)
    same(detector.score(questions), expected)

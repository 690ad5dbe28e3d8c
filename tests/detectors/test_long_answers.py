"""A detector that is trained on spans: from the workflow to scoring, conversations and streaming."""

import json
from functools import partial
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics import f1_score, roc_auc_score
from studies import Project, rules_of, tiny_study
from tiny import NAMES, WORDS, byte_tokenizer, fallback_tokenizer, marked_rows, save_entailment, save_model, write_jsonl
from transformers import AutoModelForCausalLM, AutoTokenizer

from anchorprobe import AnchorprobeError, Detector, cli
from anchorprobe.detectors.scoring.stream import Stream
from anchorprobe.engine.runner import Runner
from anchorprobe.long_answers import fitting, network
from anchorprobe.long_answers.features import Copies
from anchorprobe.long_answers.probe import STRETCHES, in_context
from anchorprobe.long_answers.spans import best_cutoff, characters

ROWS = pd.DataFrame(marked_rows(12, seed=9))
GREEDY = {"max_new_tokens": 8, "do_sample": False}
same = partial(pd.testing.assert_frame_equal, atol=1e-3)


@pytest.fixture(scope="module")
def study(tmp_path_factory, warm):
    folder = tmp_path_factory.mktemp("long")
    project, draw = Project(folder, tiny_study(folder, samples=300), warm), np.random.default_rng(0)
    rows = [row | {"model": "ab"[n % 2], "task": "xy"[n // 3 % 2]} for n, row in enumerate(marked_rows(300))]
    noise = [  # without passages
        row | {"spans": [[0, 5]] * (draw.random() < 0.5), "question": f"{row['context']}?", "context": None}
        for row in rows
    ]
    project.config["datasets"] = {
        name: {"path": write_jsonl(folder / f"{name}.jsonl", own)} for name, own in [("mine", rows), ("noise", noise)]
    }
    project.config["models"]["one"]["id"] = save_model(folder / "model", chat=True, tie_word_embeddings=False)
    project.config |= {"by": "task", "prompt": {"max_new_tokens": 8}}
    project.config["detectors"] = {"entailment_rival": True, "entailment": save_entailment(folder / "judge")}
    project.config["detectors"]["token_attention"] = True
    project.jobs, project.said = project.run(), project.output
    return project


@pytest.fixture
def model(study):
    return AutoModelForCausalLM.from_pretrained(study.config["models"]["one"]["id"])


@pytest.fixture
def tokenizer(study):
    return AutoTokenizer.from_pretrained(study.config["models"]["one"]["id"], padding_side="left")


@pytest.fixture
def detector(study, model, tokenizer):
    detector = Detector.load(study.results / "detectors/one/mine", model=model, tokenizer=tokenizer)
    model.generation_config.eos_token_id = detector._about.end_ids
    return detector


def figures(study, dataset):
    table = pd.read_csv(study.results / "tables/long_answers.csv").query(f"dataset == '{dataset}'")
    return table.set_index(["subset", "method", "measure"]).sort_index()


def test_planted_spans_are_found_and_random_ones_are_not(study):
    found, noise = (figures(study, name).loc["all", "tokens"] for name in ("mine", "noise"))
    assert (
        found.ci_low.auroc > 95 and found.value.f1_characters > 90 and found.ci_low.auroc_within_writer_over_length > 0
    )
    assert noise.ci_low.auroc < 50 < noise.ci_high.auroc
    assert {"task=x", "task=y"} < set(figures(study, "mine").reset_index().subset) and "F1 of characters" in study.said
    assert not {"generate", "probes", "figure"} & rules_of(study.jobs) and study.run() == set()


def test_the_description_names_no_probed_token_and_holds_the_models_config(study, model, tokenizer):
    folder = study.results / "detectors/one/mine"
    assert json.loads((folder / "detector.json").read_text())["token"] is None
    model.config.rms_norm_eps = 0.1
    with pytest.raises(AnchorprobeError, match="another config, in which rms_norm_eps"):
        Detector.load(folder, model, tokenizer)


def test_the_table_is_what_the_saved_detector_gives(study, detector):
    test = pd.read_parquet(study.results / "runs/one/mine/samples.parquet").query("split == 'test'")
    assert test.response.str.contains("\n").all()
    for method in detector.methods:
        scored, table = (
            detector.score(test.question, test.response, contexts=test.context, method=method),
            figures(study, "mine").value,
        )
        marked, flagged = (
            np.concatenate(list(map(characters, spans, test.response.map(len)))) for spans in (test.spans, scored.spans)
        )
        assert table["all", method, "auroc"] == pytest.approx(
            100 * roc_auc_score(~test.correct, scored.p_hallucination)
        )
        assert table["all", method, "f1_characters"] == pytest.approx(100 * f1_score(marked, flagged))
    shares = [characters(row.spans, len(row.response)).mean() for row in test.itertuples()]
    assert table["all", "everything", "iou"] == pytest.approx(100 * np.mean(shares))
    assert set(table["all"].index.get_level_values(0)) > {"length", "overlap", "entailment"}


def test_claims_flag_the_planted_words_and_give_each_tokens_knockout(detector, model, tokenizer):
    row = ROWS[ROWS.spans.map(len) > 0].iloc[0]
    claims = detector.claims(row.question, f"  {row.response}\n", context=row.context)
    assert list(claims.table.query("flagged").text) == [row.response[start:end] for start, end in row.spans]
    assert [claims.response[one.start : one.end] for one in claims.tokens.itertuples()] == row.response.split()
    ids = torch.cat(
        [
            detector.inputs([row.question], contexts=[row.context]).input_ids,
            torch.tensor([tokenizer(row.response).input_ids[1:]]),
        ],
        dim=1,
    )
    start, count = 4 + 1, len(claims.tokens)  # after the template's tokens and "Passage:"
    assert tokenizer.decode(ids[0, start : start + 8]) == row.context
    p = []
    for cut in (slice(0), slice(start, start + 8)):
        (mask := torch.ones_like(ids))[0, cut] = 0
        logits = model(ids, attention_mask=mask, position_ids=torch.arange(ids.shape[1])[None]).logits[
            0, -count - 1 : -1
        ]
        p.append(logits.softmax(-1)[range(count), ids[0, -count:]].detach().numpy())
    np.testing.assert_allclose(claims.tokens.delta_p_token, 100 * (p[1] - p[0]), atol=1e-3)
    assert claims.tokens.delta_p.min() < -30  # without its passage, a supported word looks unsupported


def test_it_has_thresholds_and_can_be_calibrated_and_saved(detector, model, tmp_path):
    rows = pd.DataFrame(marked_rows(150, seed=3))
    given = {"questions": rows.question, "responses": rows.response, "contexts": rows.context}
    detector.calibrate(**given, correct=rows.spans.map(len) == 0).save(tmp_path / "new")
    scored = Detector.load(tmp_path / "new", model=model).score(**given, risk=0.2)
    assert scored.accept.sum() > 50 and rows.spans[scored.accept].map(len).mean() < 0.2
    odd = detector.score(["Who?", "", "Who?"], ["badan <|end|> kefer", "a", "badan " * 600], contexts=["badan"] * 3)
    assert list(odd.note) == ["unfamiliar", "no_question", "response_too_long"]
    assert list(odd.spans.isna()) == [False, True, True]


def talks():
    return [
        [{"role": "system", "content": row.context}, {"role": "user", "content": f"{row.question} {WORDS[number]}"}]
        for number, row in enumerate(ROWS[:6].itertuples())
    ]


def test_the_command_scores_chat_logs_and_writes_spans(study, detector, tmp_path):
    logs = [
        [*talk, {"role": "assistant", "content": reply}] for talk, reply in zip(talks(), ROWS.response, strict=False)
    ]
    source = write_jsonl(tmp_path / "logs.jsonl", [{"messages": log} for log in logs])
    cli.main(["score", str(study.results / "detectors/one/mine"), source, "-o", str(tmp_path / "out.csv")])
    written, expected = pd.read_csv(tmp_path / "out.csv"), detector.score(messages=logs)
    assert list(map(json.loads, written.spans)) == list(expected.spans) and any(expected.spans)
    np.testing.assert_allclose(written.p_hallucination, expected.p_hallucination, atol=1e-4)
    assert not np.allclose(
        detector.score(messages=[log[1:] for log in logs]).p_hallucination, expected.p_hallucination, atol=1e-3
    )


@pytest.mark.parametrize("own_template", [False, True])
def test_watching_the_users_own_template_needs_no_second_pass(detector, model, tokenizer, monkeypatch, own_template):
    expected = detector.score(messages=talks())
    inputs = detector.inputs(messages=talks())
    if own_template:
        detector._asked._rows.clear()
        inputs = tokenizer.apply_chat_template(talks(), add_generation_prompt=True, padding=True, return_tensors="pt")
    monkeypatch.setattr(Runner, "forward", None)
    with detector.watch() as watched:
        output = model.generate(**inputs, **GREEDY)
    found, columns = watched.scores(output), ["response", "p_hallucination", "spans"]
    same(found[columns], expected[columns])
    assert set(found.note[found.p_hallucination.notna()]) == {"other_prompt" if own_template else "unfamiliar"}


def test_scores_stream_and_stop_a_row_early(detector, model):
    inputs, seen = detector.inputs(messages=talks()), []
    script = torch.tensor(
        [detector._scorer.tokenizer.convert_tokens_to_ids(row.context.split()) for row in ROWS[:6].itertuples()]
    )
    script[::2, 3:5] = torch.tensor(detector._scorer.tokenizer.convert_tokens_to_ids(NAMES[:2]))

    def scripted(ids, scores):
        return torch.nn.functional.one_hot(script[:, ids.shape[1] - inputs.input_ids.shape[1]], scores.shape[1]).float()

    with detector.watch() as watched:
        stream = watched.stream(seen.append, stop_above=0.9)
        output = model.generate(**inputs, **GREEDY, logits_processor=[scripted], stopping_criteria=stream)
    assert [len(text.split()) < 8 for text in watched.scores(output).response] == [True, False] * 3
    for row, answer in enumerate(watched.scores(output).itertuples()):  # stopped, or cut off by max_new_tokens
        own = [token for token in seen if token.row == row]
        assert [token.token for token in own] == script[row, : len(own)].tolist() and own[-1].position == len(own) - 1
        assert "".join(token.text for token in own) == answer.response
        assert own[-1].p_hallucination == pytest.approx(answer.p_hallucination, abs=1e-4)
    so_far = [
        *talks()[0],
        {"role": "assistant", "content": "".join(one.text for one in seen if one.row == 0 and one.position < 3)},
    ]
    third = next(one for one in seen if (one.row, one.position) == (0, 2))
    assert third.p_hallucination == pytest.approx(detector.score(messages=[so_far]).p_hallucination[0], abs=1e-4)
    with pytest.raises(AnchorprobeError, match="only within `watch`"):
        model.generate(**inputs, **GREEDY, stopping_criteria=stream)


@pytest.mark.parametrize("options", [{}, {"use_cache": False}, {"max_new_tokens": 1}])
def test_a_stream_ends_with_the_last_token_of_each_call(detector, model, options):
    inputs, seen = detector.inputs(messages=talks()), []
    with detector.watch() as watched:
        stream = watched.stream(seen.append)
        outputs = [model.generate(**inputs, **GREEDY | options, stopping_criteria=stream) for _ in range(2)]
    assert len(seen) % 2 == 0 and [one.token for one in seen[: len(seen) // 2]] == [
        one.token for one in seen[len(seen) // 2 :]
    ]
    for row, answer in watched.scores(outputs[0]).dropna(subset="p_hallucination").iterrows():
        own = [token for token in seen[: len(seen) // 2] if token.row == row]
        assert "".join(token.text for token in own) == answer.response
        assert own[-1].p_hallucination == pytest.approx(answer.p_hallucination, abs=1e-4)


@pytest.mark.parametrize("make", [byte_tokenizer, fallback_tokenizer])
def test_streamed_pieces_add_up_to_whole_words_and_characters(make):
    tokenizer, written = make(), "it opened in 北京, zoë 🐎"
    ids = tokenizer(f" {written}", add_special_tokens=False).input_ids
    stream, rows = SimpleNamespace(_scorer=SimpleNamespace(tokenizer=tokenizer)), SimpleNamespace(sent={})
    rows.generation, pieces = SimpleNamespace(length=0), []
    for count in range(1, len(ids) + 1):
        rows.output = torch.tensor([ids[:count]])
        pieces.append(Stream._gained(stream, rows, 0, count == len(ids)))
    assert "".join(pieces) == written


def test_spans_count_from_the_start_of_the_response_as_it_was_given(detector, study, tmp_path):
    rows = ROWS[ROWS.spans.map(len) > 0]
    plain = detector.score(rows.question, rows.response, contexts=rows.context)
    words = [[said[start:end] for start, end in spans] for said, spans in zip(rows.response, plain.spans, strict=True)]
    rows = rows.drop(columns="spans").assign(response="  " + rows.response.str.replace("\n", " "))
    spaced = detector.score(rows.question, rows.response, contexts=rows.context)
    rows.to_csv(tmp_path / "in.csv", index=False)
    cli.main(
        ["score", str(study.results / "detectors/one/mine"), str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv")]
    )
    written = pd.read_csv(tmp_path / "out.csv")
    assert any(words) and list(spaced.response) == list(written.response) == list(rows.response)
    for spans in (spaced.spans, written.spans.map(json.loads)):
        found = [[said[start:end] for start, end in own] for said, own in zip(rows.response, spans, strict=True)]
        assert [" ".join(one).split() for one in found] == [" ".join(one).split() for one in words]


def test_a_tools_result_is_scored_as_the_passage(detector):
    row, call = ROWS.iloc[0], {"role": "assistant", "content": None, "tool_calls": [{"id": "1"}]}
    talk = [{"role": "user", "content": row.question}, call, {"role": "tool", "content": row.context}]
    talk.append(
        {
            "role": "assistant",
            "content": [{"type": "text", "text": part} for part in (row.response[:9], row.response[9:])],
        }
    )
    same(detector.score(messages=[talk]), detector.score([row.question], [row.response], contexts=[row.context]))


def test_too_few_spans_are_refused_before_the_model_runs(project):
    rows = [row | {"spans": []} for row in marked_rows(60)]
    project.config["datasets"]["mine"]["path"] = write_jsonl(project.folder / "clean.jsonl", rows)
    assert not project.loaded_a_model(project.run(succeeds=False)) and "0 training and 0 validation" in project.output


def test_a_view_is_scikit_learns_ridge_of_the_other_folds(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(fitting, "RIDGES", (0.3, 1e4))
    features, fold = 100 + torch.randn(500, 6) * torch.arange(1, 7), torch.arange(500) // 10 % 5
    marked = features[:, 0] + torch.randn(500) > 101
    centre, readouts = fitting._fit_view(zip(features.split(10), marked.split(10), fold[::10], strict=True))
    for readout, rows in [(readouts[2], fold != 2), (readouts[-1], fold >= 0)]:
        standard = ((features - features[rows].mean(0)) / features[rows].std(0, correction=0)).numpy()
        theirs = Ridge(0.3 * int(rows.sum())).fit(standard[rows], marked[rows]).predict(standard)
        np.testing.assert_allclose((features - centre) @ readout[:-1] + readout[-1], theirs, atol=1e-3)


def test_stretches_copies_and_cutoffs_are_their_definitions():
    values = torch.randn(50, 1)
    means = [[values[max(0, at - before) : at + after + 1].mean() for before, after in STRETCHES] for at in range(50)]
    torch.testing.assert_close(in_context(values)[:, 2:], torch.tensor(means))
    assert list(map(Copies([1, 2, 3, 4, 5], cut={3}).add, [1, 2, 3, 4, 5, 9, 2])) == [1, 2, 3, 0, 1, 0, 1]
    scores, wrong = values[:, 0].numpy(), (values[:, 0] + torch.randn(50) > 0).numpy()
    best = max(f1_score(wrong, scores >= cutoff) for cutoff in scores)
    assert f1_score(wrong, scores > best_cutoff(scores, wrong, np.ones(50))) == pytest.approx(best)


def test_networks_learn_what_no_line_can_and_never_see_their_own_fold(monkeypatch):
    monkeypatch.setattr(network, "RATE", 0.02)
    monkeypatch.setattr(network, "SHUFFLED_NUMBERS", 20_000)
    torch.manual_seed(0)
    features, fold = 50 + torch.randn(200, 100, 3), [row % 6 - 1 for row in range(200)]
    marked = (features[..., 0] > 50) ^ (features[..., 1] > 50)
    spoilt = marked ^ (torch.tensor(fold) <= 0)[:, None]
    p, other = (
        network.predict(network.fit_network(features.__getitem__, dict(enumerate(one)), fold, 0), features[0])
        for one in (marked, spoilt)
    )
    assert roc_auc_score(marked[0], p.mean(-1)) > 0.9
    assert torch.equal(p[:, 0], other[:, 0]) and not torch.allclose(p[:, 1], other[:, 1], atol=0.01)

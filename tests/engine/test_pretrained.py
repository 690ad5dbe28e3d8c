"""A pretrained model and the real reader. They are downloaded, and the tests skip where that fails."""

import pandas as pd
import pytest
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from anchorprobe.answers.generate import generate_answers
from anchorprobe.answers.prompts import load_tokenizer, tokenize_prompts
from anchorprobe.config.options import ComputeOptions, SpanOptions
from anchorprobe.config.prompt import PromptOptions
from anchorprobe.engine.literal import literal_read
from anchorprobe.engine.trace import Trace
from anchorprobe.errors import AnchorprobeError
from anchorprobe.models.checkpoints import download_weights, resolve
from anchorprobe.models.session import Session
from anchorprobe.runtime.shards import Shards
from anchorprobe.spans.answer import Reader
from anchorprobe.spans.exact_tokens import find_exact_tokens


def downloaded(model_id, folder):
    try:
        checkpoint = resolve(model_id, None)
        download_weights(checkpoint, folder / "weights.json")
    except AnchorprobeError as error:
        pytest.skip(f"needs {model_id}: {error}")
    return checkpoint


def test_smollm2_answers_briefly_and_the_engine_is_literal(tmp_path):
    checkpoint = downloaded("HuggingFaceTB/SmolLM2-135M", tmp_path)
    session = Session(checkpoint, "float32", ComputeOptions(device="cpu"))
    asked = [f"What is the capital of {country}?" for country in ("Germany", "the Central African Republic", "Japan")]
    questions = pd.DataFrame({"id": asked, "question": asked, "gold": "", "subject": "", "property": ""})
    options = PromptOptions(examples=PromptOptions().examples[:1])
    prompts = tokenize_prompts(questions, load_tokenizer(checkpoint), options, None)
    answers = generate_answers(prompts, session, 16, Shards(tmp_path))
    assert list(answers.response) == ["Berlin", "Bangui", "Tokyo"]

    samples = find_exact_tokens(answers, SpanOptions(), None, 0, None)
    assert list(samples.exact_question[0]) == ["capital", "Germany"]
    traces = [
        Trace(row.input_ids, [row.answer_tokens[-1]], cut)
        for row in samples.itertuples()
        for cut in ([], row.question_tokens)
    ]
    sites = ["attn", "mlp", "resid"]
    fast = session.engine.read(traces, sites)
    plain = AutoModelForCausalLM.from_pretrained(checkpoint.folder, dtype="float32")
    for row in (0, 1):
        for site, expected in literal_read(plain, traces[row], sites).items():
            scale = expected.norm(dim=-1, keepdim=True)
            assert_close(fast[site][:, row] / scale, expected / scale, atol=1e-4, rtol=0)
    assert ((fast["mlp"][:, 0] - fast["mlp"][:, 1]).norm(dim=-1) > 0.01 * fast["mlp"][:, 0].norm(dim=-1)).all()


def test_the_reader_finds_the_key_entity(tmp_path):
    reader = Reader(downloaded(SpanOptions().reader, tmp_path))
    pairs = [
        ("Who wrote Emma?", "Emma was written by Jane Austen in 1815."),
        ("In which country is Kumasi?", "Kumasi is a city in Ghana."),
    ]
    found = [response[start:end] for (_, response), (start, end) in zip(pairs, reader.spans(pairs), strict=True)]
    assert found == ["Jane Austen", "Ghana"]

"""Our rivals' scores against those of lm-polygraph's estimators, on real answers.

The estimators get their inputs from plain eager passes of transformers. It has no LapEigvals or Lookback Lens.
"""

import importlib
import subprocess
import sys
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM

from anchorprobe.answers.generate import response_format
from anchorprobe.detectors.passes.attention import features, rauq
from anchorprobe.detectors.passes.sampling import sample_answers, semantic_entropy
from benchmarks.detectors.finished import NEW_TOKENS, Finished
from benchmarks.printing import Rows

REQUIREMENT = "lm-polygraph==0.7.0"
ROWS, SAMPLED = 12, 5


def measure(study: Finished) -> Rows:
    eager = AutoModelForCausalLM.from_pretrained(study.checkpoint.folder, dtype="float32", attn_implementation="eager")
    eager.requires_grad_(False)
    with tempfile.TemporaryDirectory() as folder:
        theirs = _estimators(Path(folder))
    pairs = {"rauq": _rauq(study, eager, theirs)} | _sampled(study, eager, theirs)
    rows = []
    for method, found in pairs.items():
        if not (gap := np.abs(np.subtract(*np.transpose(found))).max()) < 1e-3:
            raise SystemExit(f"{method} differs from lm-polygraph's by {gap:.2g}.")
        rows.append({"method": method, "questions": len(found), "largest difference": f"{gap:.0e}"})
    return rows


def _estimators(folder: Path) -> dict[str, Any]:
    """Only their three files are imported: the whole package needs an older transformers, and much else."""
    install = ["install", "--quiet", "--no-deps", "--target", folder, REQUIREMENT]
    subprocess.run([sys.executable, "-m", "pip", *install], capture_output=True, check=True)
    for name in ("lm_polygraph", "lm_polygraph.estimators", "lm_polygraph.utils", "lm_polygraph.utils.common"):
        sys.modules[name] = ModuleType(name)
        sys.modules[name].__path__ = [str(folder.joinpath(*name.split(".")))]
    sys.modules["lm_polygraph.utils.common"].polygraph_module_init = lambda method: method
    names = {"rauq": "RAUQ", "eigenscore": "EigenScore", "semantic_entropy": "SemanticEntropy"}
    return {file: getattr(importlib.import_module(f"lm_polygraph.estimators.{file}"), names[file]) for file in names}


def _literal(eager: Any, ids: list[int], start: int) -> tuple[Any, torch.Tensor]:
    """The pass, and the log-probabilities of the tokens from `start` on."""
    out = eager(torch.tensor([ids]), output_attentions=True, output_hidden_states=True)
    return out, out.logits[0, start - 1 : -1].log_softmax(-1)[range(len(ids) - start), ids[start:]]


def _rauq(study: Finished, eager: Any, theirs: dict[str, Any]) -> list[tuple[float, float]]:
    test, config, found = study.test(study.datasets[0]), eager.config, []
    estimator = theirs["rauq"](n_layers=config.num_hidden_layers, n_heads=config.num_attention_heads)
    for one in test[test.input_ids.map(len) > test.prompt_length + 1][:ROWS].itertuples():
        ids, start = one.input_ids.tolist(), one.prompt_length
        out, log_p = _literal(eager, ids, start)
        among_answer = torch.cat(out.attentions)[:, :, start:, start:].flatten(0, 1).numpy()
        ours = rauq(log_p, features(study.session.engine, [{"ids": ids, "prompt_length": start}])["previous"][0])
        stats = {"attention_all": [among_answer], "greedy_log_likelihoods": [log_p.numpy()]}
        found.append((float(ours), estimator(stats)[0]))
    return found


def _sampled(study: Finished, eager: Any, theirs: dict[str, Any]) -> dict[str, list[tuple[float, float]]]:
    """Both sides get the same answers, and the same classes: those of equal texts."""
    test, engine = study.test(study.datasets[0])[:ROWS], study.session.engine
    form, generated = response_format(study.checkpoint, test), []
    prompts, generate = (
        [one.input_ids[: one.prompt_length].tolist() for one in test.itertuples()],
        engine.generate_with_cache,
    )
    engine.generate_with_cache = lambda *given: generated.extend(generate(*given)) or generated
    ours = sample_answers(engine, form, prompts, SAMPLED, NEW_TOKENS, 0)
    del engine.generate_with_cache
    found: dict[str, list[tuple[float, float]]] = {"eigenscore": [], "semantic_entropy": []}
    for row, (prompt, own) in enumerate(zip(prompts, ours, strict=True)):
        embeddings, log_p = [], []
        for ids in generated[row * SAMPLED : (row + 1) * SAMPLED]:
            out, own_log_p = _literal(eager, prompt + ids, len(prompt))
            answer, middle = form.parse(ids), out.hidden_states[eager.config.num_hidden_layers // 2]
            embeddings.append(middle[0, len(prompt) - 1 + len(answer.ids) * bool(answer.text)].numpy())
            log_p.append(float(own_log_p.sum()))
        classes = np.unique(own["responses"], return_inverse=True)[1]
        members = [np.flatnonzero(classes == one) for one in range(classes.max() + 1)]
        stats = {"sample_embeddings": [embeddings], "sample_log_probs": [log_p], "sample_texts": [own["responses"]]}
        stats["semantic_classes_entail"] = {"class_to_sample": [members], "sample_to_class": [classes]}
        values = {"eigenscore": own["eigenscore"], "semantic_entropy": semantic_entropy(own["log_p"], classes)}
        for name, value in values.items():
            found[name].append((value, theirs[name]()(stats)[0]))
    return found

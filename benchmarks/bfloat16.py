"""How many of a float32 run's test answers and verdicts change if its model runs in bfloat16.

The linear layers multiply in float32 and round the result, as a processor with AVX512-BF16 does. That is much faster
on one without. The probe is the run's own, and the verdicts are on the run's own answers.
"""

import argparse
from pathlib import Path

import torch
from torch import Tensor, nn
from transformers import AutoModelForCausalLM

from anchorprobe import Engine, Run
from benchmarks.printing import Rows, print_table


class Rounding(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight, self.in_features = linear.weight.float(), linear.in_features
        self.bias = None if linear.bias is None else linear.bias.float()

    def forward(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(hidden.float(), self.weight, self.bias).bfloat16()


def measure(run: Run) -> Rows:
    folder = run.engine("cpu").model.name_or_path
    model = AutoModelForCausalLM.from_pretrained(folder, dtype="bfloat16").requires_grad_(False)
    for name, module in list(model.named_modules()):
        if isinstance(module, nn.Linear):
            model.set_submodule(name, Rounding(module).eval())
    engine, test = Engine(model), run.test
    traces = [run.trace(row.id, cut) for row in test.itertuples() for cut in ((), row.question_tokens)]
    hidden = engine.read(traces, [run.site], run.layer)[run.site][-1, :, 0]
    before, after = run.probes.logits_at(run.layer, hidden).view(-1, 2).T > 0
    stored = run.knockouts.query(f"condition == 'question' and layer == {run.layer}").set_index("id").loc[test.id]
    was_before, was_after = torch.tensor(stored[["p_before", "p_after"]].to_numpy()).T > 0.5
    answers = [list(row.input_ids[row.prompt_length :]) for row in test.itertuples()]
    prompts = [list(row.input_ids[: row.prompt_length]) for row in test.itertuples()]
    written = engine.generate(prompts, max(map(len, answers)), lambda new: "\n" in run.tokenizer.decode(new[-1:]))
    changed = {
        "answers": sum(new[: len(old)] != old for new, old in zip(written, answers, strict=True)),
        "verdicts": int((before != was_before).sum()),
        "anchors": int(((before != after) != (was_before != was_after)).sum()),
    }
    return [{"test rows": len(test)} | {f"changed {name}": count for name, count in changed.items()}]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bfloat16", description=__doc__)
    parser.add_argument("run", type=Path, help="a folder such as results/runs/smollm2-135m/cities")
    print_table("bfloat16", measure(Run.load(parser.parse_args().run)))

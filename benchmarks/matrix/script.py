"""The plain way to answer a file of prompts, from a cold start: `python script.py MODEL IN.json OUT.json`."""

import json
import sys
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer

folder, source, target = map(Path, sys.argv[1:])
given = json.loads(source.read_text(encoding="utf-8"))
tokenizer = AutoTokenizer.from_pretrained(folder, padding_side="left")
tokenizer.pad_token = tokenizer.eos_token
inputs = tokenizer(given.pop("prompts"), padding=True, return_tensors="pt")
model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
output = model.generate(**inputs, **given, do_sample=False)[:, inputs.input_ids.shape[1] :]
answers = tokenizer.batch_decode(output, skip_special_tokens=True)
target.write_text(json.dumps([answer.strip() for answer in answers]), encoding="utf-8")

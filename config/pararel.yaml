# Enough facts to judge the two pathways, each in two wordings. examples/pararel.py makes the file of questions.
results_dir: results/pararel
samples: 5000

models:
  smollm2-360m: {id: HuggingFaceTB/SmolLM2-360M, revision: f8027fd0eaeea54caa13c31d31b9fdc459c38b49}

# Facts with one answer stay in one split, and are one unit of every interval.
datasets:
  pararel: {path: pararel.jsonl, title: ParaRel, columns: {group: object}}

splits: {validation: 0.1, test: 0.6}
spans: {answer: whole}
prompt:
  max_new_tokens: 6
  examples:
    - {question: "The novel Frankenstein was written by what?", answer: Mary Shelley}
    - {question: "The Louvre is located in what?", answer: Paris}
    - {question: "Frida Kahlo was born in what?", answer: Mexico City}
    - {question: "A sparrow is a type of what?", answer: bird}

experiments: {wordings: true, crossed_samples: 300, knockouts: false, echo: false, saliency: false, knowledge_boundary: false, patching: false, self_awareness: false}
detectors: false

# Long answers with marked spans. Give RAGTruth's response.jsonl, with its source_info.jsonl beside it.
results_dir: results/ragtruth
samples: 2200

models:
  smollm2-135m-instruct: {id: HuggingFaceTB/SmolLM2-135M-Instruct, revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac}

datasets:
  ragtruth: {path: response.jsonl, title: RAGTruth}

splits: {validation: 0.15}
by: task
detectors: {entailment_rival: true}

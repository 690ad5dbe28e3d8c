# Long answers with marked spans. Give RAGTruth's response.jsonl, with its source_info.jsonl beside it.
# For scores out of fold, give a file of JSON lines with question, context, response and spans, make only the target
# results/ragtruth/runs/smollm2-1.7b-instruct/ragtruth/prompts.parquet, and run `python -m benchmarks.out_of_fold`.
results_dir: results/ragtruth
samples: 900

models:
  smollm2-1.7b-instruct: {id: HuggingFaceTB/SmolLM2-1.7B-Instruct, revision: 31b70e2e869a7173562077fd711b654946d38674}

datasets:
  ragtruth: {path: response.jsonl, title: RAGTruth}

# An anchorprobe study. Only `models` and `datasets` are required. Check it, then run it:
#   anchorprobe check --configfile study.yaml
#   anchorprobe run --configfile study.yaml
# A relative path starts at the folder where you run the command.

results_dir: results
samples: 1000 # questions per dataset, over all splits

models:
  smol: {id: HuggingFaceTB/SmolLM2-360M} # a hub id or a local folder; `revision` pins a commit
  # tuned: {id: HuggingFaceTB/SmolLM2-360M, adapter: ./my-lora}
  # qwen: {id: Qwen/Qwen3-8B, prompt: {thinking: true}} # one that does not fit the memory is offloaded

datasets:
  cities: {} # built in: cities, countries, popqa, triviaqa, hotpotqa, nq
  # mine: {path: my-questions.xlsx} # or .csv, .tsv, .json, .jsonl, .parquet, with the columns question and answer
  # other: {path: quiz.csv, columns: {question: Frage, answer: Antwort}, separator: ";"}
  # facts: {path: facts.csv, columns: {group: fact_id, split: partition}} # rows that belong together; an official split
  # sums: {path: sums.jsonl.gz, kind: number} # a column `context` gives passages, and `choices` options
  # chat: {path: questions.csv, long_answers: true} # a detector of whole replies, from gold answers
  # web: {hub: {id: stanfordnlp/web_questions, split: test}}

## Short answers work best: a sentence repeats the question's key words, and so carries them past the cut.
# prompt:
#   system: You are a quiz champion.
#   template: "Question: {question}\nAnswer:"
#   examples: [{question: "Who wrote Hamlet?", answer: William Shakespeare}]

## The first site and token are the ones that figures, experiments and detectors use.
# probe: {sites: [mlp, attn, resid], tokens: [answer_last, answer_before, final]}

## Your own verdicts win over the rules. Start from a copy of tables/doubtful_labels.csv.
# labels: {}

## Those that run the model many times are off by default, such as the maps `windows` and `heads`, the interventions
## `steering` and `erasure`, and the detectors that need `sampling`.
## `experiments: false` and `detectors: false` leave only the knockout study.
# experiments: {saliency: false, free_form: true}
# detectors: {pr: false}

## The study again with some options changed. tables/setups.csv compares them.
# setups: {again: {splits: {seed: 1}}}

## Judge every claim again with the paper's plain probe, the other cut, and the other sites and tokens.
# robustness: true

## Break the main tables and figures down by a column of your data.
# by: relation

## Your own experiments and detector methods.
# plugins: []

## A panel per model, and a pair of lines per dataset.
# figures:
#   main: {models: [smol]}

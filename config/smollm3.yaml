# The paper's figure and its control for a model as large as its Llama-3.2-3B, within 5 GB of memory:
#   anchorprobe run --configfile config/smollm3.yaml --resources mem_mb=5000
# Add `--config data_dir=FOLDER` to read local copies instead of the hub.
results_dir: results/smollm3
samples: 500

models:
  smollm3-3b:
    id: HuggingFaceTB/SmolLM3-3B
    revision: fcdab600285a1a9288ed2b08a38e2499bb9cca79
    # Under its chat template it echoes as often, and gives more whole sentences.
    prompt: {style: few_shot}

datasets:
  popqa: {}
  triviaqa: {}
  hotpotqa: {}
  nq: {}

knockout: {softmax: after}
probe: {recipe: plain}

experiments: false
detectors: false

figures:
  smollm3: {ylim: [-100, 20]}
  smollm3-control: {condition: random, ylim: [-100, 20]}

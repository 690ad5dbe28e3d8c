# Tokenizers, language models and probes.
channels:
  - conda-forge
dependencies:
  - python=3.11
  - pip
  - pip:
      - accelerate==1.16.0
      - chardet==7.8.0
      - filelock==4.7.0
      - huggingface-hub==2.8.0
      - icu4py==1.2.0
      - jinja2==3.1.6
      - numpy==2.4.6
      - pandas==3.1.2
      - peft==0.22.0
      - psutil==7.2.2
      - pyarrow==27.0.0
      - pydantic==2.14.4
      - pyyaml==6.0.5
      - regex==2026.12.23
      - requests==2.34.2
      - safetensors==0.8.0
      - scikit-learn==1.9.1
      - scipy==1.17.1
      - torch==2.13.0
      - tqdm==4.70.2
      - transformers==5.27.1
      - urllib3==2.8.1
      - wordfreq==3.1.1

# Pythia on the codes' descriptions. docs/models.md lists the keys for the paper's other text variants.
model:
  name: text_llm
  path: EleutherAI/pythia-160m
  context: 2048

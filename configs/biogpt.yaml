model:
  name: text_llm
  path: microsoft/biogpt
  context: 1024

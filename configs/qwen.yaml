model:
  name: text_llm
  path: Qwen/Qwen2.5-0.5B
  context: 2048

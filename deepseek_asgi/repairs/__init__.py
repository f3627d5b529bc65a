"""Each difference between OpenAI and DeepSeek, as a small named rule. Nothing here does I/O."""

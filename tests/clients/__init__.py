"""`make clients`: real OpenAI clients, unchanged, through a real gateway."""

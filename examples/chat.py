"""The unchanged OpenAI SDK, streaming through any of the examples or `deepseek-asgi serve`.

OPENAI_BASE_URL=http://127.0.0.1:8000/v1 OPENAI_API_KEY=s3cret python examples/chat.py "Hello"
"""

import sys

from openai import OpenAI

messages = [{"role": "user", "content": sys.argv[1]}]
for chunk in OpenAI().chat.completions.create(
    model="deepseek-flash", messages=messages, stream=True
):
    print(chunk.choices[0].delta.content or "", end="", flush=True)
print()

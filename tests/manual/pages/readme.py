def setup(upstream):
    upstream.script("Hello! How can I help?")

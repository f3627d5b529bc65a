def setup(page, upstream):
    page.replace("http://vllm:8000", f"{upstream.url}/v1")

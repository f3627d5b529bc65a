from tests.manual.markdown import blocks


def setup(page, upstream):
    [main] = [block for block in blocks("docs/mounting.md") if block.file_name == "main.py"]
    (page.folder / "main.py").write_text(main.code)
    upstream.script("Seven.")


def check(upstream):
    assert len(upstream.requests) == 1

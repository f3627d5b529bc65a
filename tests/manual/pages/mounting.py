def setup(upstream):
    upstream.script("Paris.", "Whole.", "In pieces.")


def check(page):
    assert page.output == "Whole.\nIn pieces."

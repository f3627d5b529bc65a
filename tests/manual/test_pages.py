"""Each page's examples run, and its links lead somewhere."""

import importlib
import importlib.util
import inspect
import os
import re
from contextlib import closing

import pytest

from tests.manual.markdown import DOCS, PAGES, anchors, blocks, links
from tests.manual.runner import Session
from tests.support.shared import ROOT

REFERENCE = {
    "api",
    "architecture",
    "configuration",
    "limits",
    "performance",
    "reliability",
    "upgrading",
}

pytestmark = pytest.mark.filterwarnings("ignore::ResourceWarning")


def short_name(path):
    return re.sub(r"\W", "_", re.sub(r"^docs/|/README|\.md$", "", path)).lower()


def has_example(path):
    return any(block.runs for block in blocks(path))


@pytest.fixture
def page(upstream, tmp_path, monkeypatch):
    folder = tmp_path / "reader"
    folder.mkdir()
    with closing(Session(folder, upstream, monkeypatch)) as session:
        yield session


def call_page_function(name, path, request):
    module = f"tests.manual.pages.{short_name(path)}"
    if importlib.util.find_spec(module):
        function = getattr(importlib.import_module(module), name, lambda: None)
        function(*map(request.getfixturevalue, inspect.signature(function).parameters))


@pytest.mark.parametrize("path", list(filter(has_example, PAGES)), ids=short_name)
def test_the_examples_run(path, page, request):
    call_page_function("setup", path, request)
    page.follow(blocks(path))
    call_page_function("check", path, request)


@pytest.mark.parametrize("path", PAGES, ids=short_name)
def test_the_links_resolve(path):
    broken = []
    for line, target in links(path):
        file, _, anchor = target.partition("#")
        file = os.path.normpath(os.path.join(os.path.dirname(path), file)) if file else path
        if not (ROOT / file).exists() or (anchor and anchor not in anchors(file)):
            broken.append(f"{path}:{line}: {target}")
    assert not broken, "\n".join(broken)


def test_the_readme_links_every_page():
    linked = {target.partition("#")[0] for _, target in links("README.md")}
    assert set(DOCS) - linked == set()


def test_every_page_that_teaches_has_an_example():
    teaching = [path for path in DOCS if short_name(path) not in REFERENCE]
    assert [path for path in teaching if not has_example(path)] == []


def follow(page, tmp_path, text):
    (tmp_path / "page.md").write_text(text.replace("~~~", "```"))
    page.follow(blocks(tmp_path / "page.md"))


@pytest.mark.parametrize(
    "faulty",
    [
        "\n~~~python\nawait nothing()\n~~~",
        "It prints:\n~~~text\n1 ... 3\n~~~",
        "\n~~~toml\nno_such_setting = 1\n~~~",
        "\n~~~sh\ndeepseek-asgi --no-such-flag\n~~~",
        "\n~~~python\nurl = 'redis://unreplaced'\n~~~",
    ],
    ids=["python", "output", "toml", "sh", "address"],
)
def test_a_faulty_block_fails_with_its_page_and_line(faulty, page, tmp_path):
    with pytest.raises(AssertionError, match=r"page\.md:5: "):
        follow(page, tmp_path, f"~~~python\nprint(1, 2)\n~~~\n{faulty}")

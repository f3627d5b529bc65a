"""The kinds of file that DeepSeek treats differently, and how to tell them apart."""

import re
from typing import Literal, TypeAlias

# A `paged` file is parsed and billed by the page: PDF, Word and PowerPoint. A `converted` one
# becomes Markdown for free: spreadsheets and ebooks.
FileKind: TypeAlias = Literal["text", "image", "paged", "converted"]

# How much of a file's start `kind_of` needs.
HEAD_BYTES = 48 << 10

# The header of an entry in a zip file, up to the entry's name.
_ZIP_ENTRY = rb"(?=PK\x03\x04).*?PK\x03\x04.{26}"
# TIFF and BMP, which DeepSeek can parse but not see.
_SCAN = rb"II\*\x00|MM\x00\*|BM.{4}\x00{4}"
_BY_CONTENT: dict[FileKind, re.Pattern[bytes]] = {
    "paged": re.compile(rb"%PDF|" + _SCAN + b"|" + _ZIP_ENTRY + rb"(word|ppt)/", re.DOTALL),
    "converted": re.compile(_ZIP_ENTRY + rb"(xl/|mimetypeapplication/epub)", re.DOTALL),
    "image": re.compile(rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP", re.DOTALL),
}
_BY_MEDIA_TYPE: dict[FileKind, re.Pattern[str]] = {
    "image": re.compile(r"image/(?!svg).*"),
    "paged": re.compile(
        r"application/(pdf|msword|.*(powerpoint|wordprocessingml|presentationml).*)"
    ),
    "converted": re.compile(r"application/.*(ms-excel|spreadsheetml|epub|mobipocket).*"),
    "text": re.compile(
        r"text/.*|message/rfc822|image/svg\+xml|application/(.*\+|x-)?"
        r"(json|jsonl|ndjson|xml|yaml|toml|csv|sql|sh|javascript|typescript|python|tex|rtf|graphql)"
    ),
}
_BY_SUFFIX: dict[FileKind, re.Pattern[str]] = {
    "paged": re.compile("pdf|docx?|pptx?"),
    "converted": re.compile("xlsx?|epub|mobi"),
    "text": re.compile(
        # Prose and data.
        "txt|text|log|md|mdx|markdown|rst|adoc|org|tex|bib|srt|vtt|eml|ics|vcf|diff|patch|rtf|svg"
        "|csv|tsv|json|jsonl|ndjson|ipynb|xml|html?|ya?ml|toml|ini|cfg|conf|env|properties|lock"
        # Source code.
        "|c|h|cc|cpp|cxx|hpp|cs|css|scss|dart|exs?|go|gradle|graphql|hs|java|jl|[cm]?js|jsx|kts?"
        "|lua|php|pl|proto|pyi?|r|rb|rs|scala|sql|svelte|swift|tf|tsx?|vue|zig|sh|bash|zsh|bat|ps1"
        # Whole names.
        "|dockerfile|makefile|readme|license|gitignore"
    ),
}


def kind_of(head: bytes, media_type: str, filename: str) -> FileKind | None:
    """Return a file's kind by its first bytes, its media type or its name, if any tells."""
    for kind, signature in _BY_CONTENT.items():
        if signature.match(head):
            return kind
    media_type = media_type.partition(";")[0].strip().lower()
    suffix = filename.rpartition(".")[2].lower()
    by_media_type = _first_match(_BY_MEDIA_TYPE, media_type)
    by_suffix = _first_match(_BY_SUFFIX, suffix)
    if (by_media_type, by_suffix) == ("converted", "text"):
        # Browsers on Windows give a CSV file Excel's media type.
        return "text"
    return by_media_type or by_suffix


def _first_match(patterns: dict[FileKind, re.Pattern[str]], name: str) -> FileKind | None:
    return next((kind for kind, pattern in patterns.items() if pattern.fullmatch(name)), None)

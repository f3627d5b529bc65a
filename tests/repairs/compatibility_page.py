"""Writes the table in docs/compatibility.md. Run it with `make generated`."""

from deepseek_asgi.repairs.amendments import AMENDMENTS
from deepseek_asgi.repairs.answers.table import ANSWER_RULES
from deepseek_asgi.repairs.notes import NOTES
from deepseek_asgi.repairs.table import TABLE
from tests.support.shared import ROOT

PAGE = ROOT / "docs/compatibility.md"
MARK = "<!-- `make generated` writes the rest of this page from the repair table. -->\n"


def page():
    lines = [
        "",
        "| Name | Routes | What it does | DeepSeek's error without it |",
        "|---|---|---|---|",
    ]
    for rule in TABLE:
        names = ["messages"] if rule.is_for_messages else [each.name for each in rule.formats]
        routes = ", ".join(names)
        error = f"…{rule.refusal}…" if rule.refusal else ""
        lines.append(f"| `{rule.name}` | {routes} | {rule.description} | {error} |")
    for title, table in (("refused requests", AMENDMENTS), ("answers", ANSWER_RULES)):
        lines += ["", f"### Repairs of {title}", "", "| Name | What it does |", "|---|---|"]
        lines += [f"| `{rule.name}` | {rule.description} |" for rule in table]
    lines += [
        "",
        "### Other names",
        "",
        "These names can appear too. They are not repairs, and can't be switched off.",
        "Nor can a further `ignored-NAME` from a translation or a single-prompt backend.",
        "",
    ]
    lines += ["| Name | What it means |", "|---|---|"]
    lines += [f"| `{name}` | {meaning} |" for name, meaning in NOTES.items()]
    return PAGE.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())

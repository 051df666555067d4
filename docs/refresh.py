"""Rewrites the parts of the manual that come from the code and the results: python docs/refresh.py

Such a part lies between the lines `<!-- KIND ARGUMENT -->` and `<!-- end -->`.
"""

import re
import sys
from pathlib import Path

DOCS = Path(__file__).resolve().parent
sys.path.append(str(DOCS.parent))  # for docs.figures, and an experiment's own agents

from docs import figures, settings_tables  # noqa: E402

KINDS = {
    "main_settings": settings_tables.main_settings,
    "settings": settings_tables.of_a_topic,
    "other_settings": settings_tables.of_particular_agents,
} | {
    name: getattr(figures, name)
    for name in (
        "measured",
        "experiment",
        "findings",
        "returns",
        "logs",
        "history",
        "simulators",
        "seeds",
        "race",
        "headlines",
    )
}


def refreshed(text: str) -> str:
    def filled(match: re.Match) -> str:
        return f"{match[1]}\n{KINDS[match[2]](match[3].strip())}\n<!-- end -->"

    return re.sub(
        r"(<!-- (?!end)(\w+)([^>]*?) -->)\n.*?<!-- end -->", filled, text, flags=re.DOTALL
    )


if __name__ == "__main__":
    for page in [DOCS.parent / "README.md", *DOCS.glob("*.md")]:
        page.write_text(refreshed(page.read_text(encoding="utf-8")), encoding="utf-8")

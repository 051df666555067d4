"""Lays out the manual's pages for Sphinx: python docs/gather.py FOLDER

To the pages of the repository it adds one for each example and for each agent's settings, and an
archive of the code.
"""

import ast
import json
import re
import shutil
import sys
import tarfile
from pathlib import Path

import ecmem

ROOT = Path(__file__).resolve().parents[1]
sys.path.append(str(ROOT))

from docs.figures import table  # noqa: E402

CONTENTS = {
    "Ways in": "docs/install docs/credit docs/logs docs/tables docs/own-learner examples/tutorial",
    "Ideas": "docs/sweeps docs/history docs/graph docs/exploring docs/update",
    "Guides": "docs/training docs/actions docs/parts docs/new-agent docs/maps docs/experiments "
    "docs/data docs/scaling examples/index",
    "Measurements": "docs/results docs/speed",
    "Reference": "docs/agents docs/memory docs/replay docs/settings docs/api docs/formats "
    "docs/glossary",
    "Development": "docs/architecture CONTRIBUTING CHANGELOG",
}
# Words that readers search for, where the page that answers them has other words in its title.
INDEX = {
    "docs/credit.md": ["delayed reward", "late reward", "sparse reward", "reward redistribution"],
    "docs/history.md": ["partial observability", "POMDP", "recurrent policy", "LSTM"],
    "docs/settings.md": ["learning rate", "batch size", "discount factor", "hyperparameters"],
    "docs/logs.md": ["offline learning", "off-policy evaluation"],
    "docs/experiments.md": [
        *("grid", "vary", "list of values", "grid search", "parameter sweep"),
        *("hyperparameter sweep", "hyperparameter search", "ablation", "compare agents"),
    ],
}
# The download has all that the Makefile's targets read.
PROJECT = [
    *("ecmem", "examples", "tests", "docs", "experiments", "plots", ".ci"),
    *("Makefile", "pyproject.toml", "setup.py", "requirements.lock"),
    *("README.md", "CONTRIBUTING.md", "CHANGELOG.md", "LICENSE", "CITATION.cff"),
]


def toctree(*lines: str) -> str:
    return "\n".join(["", "```{toctree}", ":hidden:", *lines, "```", ""])


def example(script: Path) -> str:
    source = script.read_text(encoding="utf-8")
    output = (ROOT / f"examples/output/{script.stem}.txt").read_text(encoding="utf-8")
    code = source.split('"""', 2)[2].strip()
    return (
        f"# {script.name}\n\n{ast.get_docstring(ast.parse(source))}\n\n"
        f"{{download}}`Download it <{script.name}>`.\n\n```python\n{code}\n```\n\n"
        f"## Output\n\n```text\n{output}```\n"
    )


def agent(name: str, summary: str) -> str:
    """The page of one agent's settings."""
    rows = [("setting", "default", "meaning")]
    for each in ecmem.list_agents(name):
        rows.append((f"`{each['name']}`", f"`{json.dumps(each['default'])}`", each["meaning"]))
    # The table is not searched, or each setting would be found once for each agent.
    settings = f"```{{container}} no-search\n{table(rows)}\n```"
    page = f"# {name}\n\n{summary}. [Agents](../agents.md) has its method.\n\n{settings}\n"
    return with_index(page, [name, f"{name} settings", f"{name} hyperparameters"])


def with_index(page: str, phrases: list[str]) -> str:
    """The page, to be found first by any of those phrases. See scorer.js."""
    title, body = page.split("\n", 1)
    words = dict.fromkeys(re.findall(r"\w+", " ".join(phrases)))
    keywords = json.dumps({"myst": {"html_meta": {"keywords": ", ".join(words)}}})
    entries = ", ".join(f"!{phrase}" for phrase in phrases)
    return f"---\n{keywords}\n---\n{title}\n\n```{{index}} {entries}\n```\n{body}"


def written_pages() -> dict[str, str]:
    """The repository's pages by path, with index entries, and with links to the site's pages."""
    found = {}
    for file in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        name = file.relative_to(ROOT).as_posix()
        text = file.read_text(encoding="utf-8")
        if name == "docs/settings.md":
            text = with_index(text, INDEX[name] + re.findall(r"(?m)^\| `(\w+_\w+)` \|", text))
        elif name in INDEX:
            text = with_index(text, INDEX[name])
        text = re.sub(r"(examples/\w+)\.py\)", r"\1.md)", text)
        found[name] = text.replace("README.md", "index.md")
    return found


def front_page(readme: str) -> str:
    """The README, with a download in place of a clone, and the table of contents."""
    page = re.sub(
        r"In a clone, (.*?)```sh\n",
        r"{download}`Download the code <ecmem.tar.gz>`. Then, \1```sh\n"
        r"tar -xf ecmem.tar.gz && cd ecmem\n",
        readme,
        count=1,
        flags=re.DOTALL,
    )
    for caption, names in CONTENTS.items():
        page += toctree(f":caption: {caption}", *names.split())
    return page


def example_pages() -> dict[str, str]:
    """A page for each example, and their index, by path."""
    scripts = sorted(ROOT.glob("examples/*.py"))
    found = {}
    index = "# Examples\n\n"
    for script in scripts:
        page = example(script)
        found[f"examples/{script.stem}.md"] = page
        summary = page.split("\n\n")[1].replace("\n", " ")
        index += f"- [{script.name}]({script.stem}.md). {summary}\n"
    found["examples/index.md"] = index + toctree(*(script.stem for script in scripts))
    return found


def settings_pages(overview: str) -> dict[str, str]:
    """A page for each agent, and the overview of all settings with links to them, by path."""
    agents = {row["name"]: row["summary"] for row in ecmem.list_agents()}
    found = {f"docs/settings/{name}.md": agent(name, summary) for name, summary in agents.items()}
    links = ", ".join(f"[{name}](settings/{name}.md)" for name in agents)
    overview = overview.replace("\n## ", f"\nOne agent's: {links}.\n\n## ", 1)
    found["docs/settings.md"] = overview + toctree(*(f"settings/{name}" for name in agents))
    return found


def pages() -> dict[str, str]:
    """Every page of the site, by path."""
    found = written_pages()
    found["index.md"] = front_page(found.pop("README.md"))
    found.update(example_pages())
    found.update(settings_pages(found["docs/settings.md"]))
    return found


def unless_compiled(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if Path(member.name).name == "__pycache__" else member


def main(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    unwanted = shutil.ignore_patterns("__pycache__")
    for name in ("ecmem", "examples", "plots"):
        shutil.copytree(ROOT / name, folder / name, ignore=unwanted)
    for name in ("LICENSE", "CITATION.cff"):
        shutil.copy(ROOT / name, folder)
    with tarfile.open(folder / "ecmem.tar.gz", "w:gz") as archive:
        for name in PROJECT:
            archive.add(ROOT / name, f"ecmem/{name}", filter=unless_compiled)
    for name, text in pages().items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

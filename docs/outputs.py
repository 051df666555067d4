"""Runs the examples and the tutorial, and keeps their output: python docs/outputs.py [NAME]"""

import subprocess
import sys
import tempfile
from pathlib import Path

import nbformat
from nbclient import NotebookClient

EXAMPLES = Path(__file__).resolve().parents[1] / "examples"


def run(file: Path, folder: str) -> None:
    if file.suffix == ".py":
        printed = subprocess.check_output([sys.executable, file], cwd=folder)
        (EXAMPLES / f"output/{file.stem}.txt").write_bytes(printed)
    else:
        notebook = nbformat.read(file, 4)
        NotebookClient(notebook, record_timing=False, coalesce_streams=True).execute(cwd=folder)
        nbformat.write(notebook, file)


if __name__ == "__main__":
    for file in sorted([*EXAMPLES.glob("*.py"), *EXAMPLES.glob("*.ipynb")]):
        if file.stem in (sys.argv[1:] or [file.stem]):
            with tempfile.TemporaryDirectory() as folder:
                run(file, folder)

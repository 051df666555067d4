"""A file of results that a stopped command goes on filling."""

import csv


def add_rows(path, jobs, measure):
    """For each job, a dict, add it and what `measure(**job)` gives as a row, unless it is there."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for job in jobs:
        rows = list(csv.DictReader(path.read_text().splitlines())) if path.exists() else []
        if any(all(row[key] == str(value) for key, value in job.items()) for row in rows):
            continue
        row = job | measure(**job)
        print(*row.values(), sep="\t", flush=True)
        with path.open("a", newline="") as file:
            writer = csv.DictWriter(file, row.keys(), lineterminator="\n")
            if not rows:
                writer.writeheader()
            writer.writerow(row)

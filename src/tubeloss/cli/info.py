"""`tubeloss info`. A file holds its own description, so that no library has to be imported."""

from pathlib import Path

from tubeloss.storage.container import verified


def run_info(path: Path) -> None:
    with verified(path) as (manifest, _):
        lines = list(map(str, manifest.get("description", [])))
    if not lines:
        from tubeloss.descriptions import description
        from tubeloss.storage.models import load

        lines = description(load(path))
    for line in "\n".join(lines).split("\n"):
        print("".join(letter if letter.isprintable() else " " for letter in line))

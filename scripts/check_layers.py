"""Fails if folders of C sources include each other in a cycle: check_layers.py ROOT

Inside each folder, the parts are its subfolders and its modules (x.c with x.h). Modules may include
each other, but no chain of includes may lead out of a subfolder and back into it.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

_INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+)"', re.MULTILINE)

# For each part, the parts that it includes, each with one include that shows it.
Graph = dict[Path, dict[Path, str]]


def _part_towards(file: Path, other: Path) -> Path:
    """The largest part that has `file` and not `other`."""
    folders = (each for each in reversed(file.parents) if not other.is_relative_to(each))
    return next(folders, file.with_suffix(".h"))


def _read(root: Path) -> Graph:
    graph: Graph = defaultdict(dict)
    for file in sorted(root.rglob("*")):
        if file.suffix in (".c", ".h", ".def"):
            for name in _INCLUDE.findall(file.read_text()):
                target = file.parent / name if (file.parent / name).exists() else root / name
                part, used = _part_towards(file, target), _part_towards(target, file)
                graph[part].setdefault(used, f"{file} includes {name}")
    return graph


def _way_back(graph: Graph, start: Path) -> list[str]:
    """The shortest chain of includes from a part to itself, if there is one."""
    pending: list[tuple[Path, list[str]]] = [(start, [])]
    seen = set()
    for part, way in pending:
        for used, include in graph.get(part, {}).items():
            if used == start:
                return [*way, include]
            if used not in seen:
                seen.add(used)
                pending.append((used, [*way, include]))
    return []


def main(root: Path) -> int:
    graph = _read(root)
    if not graph:
        sys.exit(f"{root} has no C sources")
    cycles = {part: way for part in graph if part.is_dir() and (way := _way_back(graph, part))}
    for folder, way in cycles.items():
        print(f"{folder}/ is in an include cycle:", *way, sep="\n    ")
    return bool(cycles)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

"""A page is sent to others, so it names files without the folders that they lay in."""

import re
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from probes.runs.run import Run
from probes.runs.settings import flatten


def local_paths(values: Iterable[Any]) -> dict[str, str]:
    """Those of these settings that are absolute paths, each with what a page shows instead: its path from the working
    folder if it lies in there, and otherwise its last part. The longest come first."""
    shown = {}
    for value in values:
        for text in map(str, value if isinstance(value, list) else [value]):
            path = Path(text)
            # One part below the root tells nothing of a machine, and may be a prompt's switch such as /no_think.
            if (path.is_absolute() and len(path.parts) > 2) or (text.startswith("~/") and path.name):
                # From the root, or from above the home folder, a relative path would tell as much.
                is_below = path.is_relative_to(Path.cwd()) and Path.cwd() not in Path.home().parents
                shown[text] = str(path.relative_to(Path.cwd())) if is_below else path.name
    return dict(sorted(shown.items(), key=lambda item: -len(item[0])))


def paths_in_command(run: Run) -> dict[str, str]:
    """`local_paths` of the files that a run's command reads."""
    values = [word.partition("=")[2] or word for word in _words(run.info["command"]) if not word.startswith("out=")]
    return local_paths(value.strip("\"'") for value in values)


def paths_of(run: Run) -> dict[str, str]:
    """`local_paths` of all that a run's page may say."""
    named = [*flatten(run.info.get("model", {})).values(), run.info.get("problems", {}).get("name")]
    folders = [run.folder, run.folder.parent] if run.info.get("awaits_merge") else [run.folder]
    return local_paths([*flatten(run.config).values(), *paths_in_command(run), *named, *folders])


def _words(command: str) -> list[str]:
    """None if it is no command, as a sentence or a trace that starts with our name may not be."""
    try:
        return shlex.split(command) if command.startswith("probes ") else []
    except ValueError:
        return []


def without_paths(content: Any, paths: dict[str, str]) -> Any:
    """The same text, or nest of dicts, lists and records, with each of these paths shortened."""
    if isinstance(content, dict):
        return {key: without_paths(value, paths) for key, value in content.items()}
    if isinstance(content, list):
        return [without_paths(item, paths) for item in content]
    if isinstance(content, tuple) and hasattr(content, "_make"):
        return content._make(without_paths(item, paths) for item in content)
    if not isinstance(content, str) or not paths:
        return content
    if words := _words(content):  # a shell's quotes may fall inside a path
        return shlex.join(without_paths(words, paths))
    whole_path = rf"(?<![\w./-])(?:{'|'.join(map(re.escape, paths))})(?![\w-])"
    return re.sub(whole_path, lambda match: paths[match[0]], content)

"""The `probes` command. It imports nothing heavy until it has to, so that `--help` answers at once."""

import atexit
import gc
import sys

from .quoting import quote

HELP = """\
probes: see where a model's one-pass reasoning gives out, and what carries it when it writes steps.

usage: probes [-m] [experiment=NAME] [model=PRESET] [task=NAME] [KEY=VALUE ...]

examples:
  probes                                       the study: four answers, on depth, heads, layers and entropy
  probes model=qwen3-8b task=gsm8k plan=true   its plan and the time that it would take, after a short pilot
  probes experiment=depth model=smollm2-135m 'depths=[1,2,3,4]' 'modes=[direct,think]' n=24 out=DIR
  probes experiment=heads model.name=HUB-ID-OR-FOLDER
  probes experiment=layers task=gsm8k          from the hub; task.path=FILE reads a local copy
  probes experiment=depth task=file task.path=mine.csv
  probes experiment=entropy traces=FILE        traces made elsewhere, or another run's
  probes -m experiment=depth model=smollm2-135m,smollm2-360m seed=0,1,2
  probes experiment=report 'runs=[DIR,DIR]'    conclude one run again, or compare many; loads no model

{groups}

  -m                sweep over comma-separated values
  --fetch           download what the command or sweep needs and estimate its cost, without running it
  --cfg job         print every setting, and exit
  --config-dir DIR  also look for experiments, models and tasks in DIR

n counts problems per depth for a generated task, and in all for a file. Without it, a pilot chooses.
An interrupted run resumes when its command is given again. With the same out, a larger n, more depths or
modes, or a higher asking.max_tokens does only what is missing.
"""


def _groups() -> str:
    import textwrap
    from importlib.resources import files

    lines = []
    for group in ("experiment", "model", "task", "mode"):
        names = sorted(path.name.removesuffix(".yaml") for path in (files("probes.conf") / group).iterdir())
        lines.append(
            textwrap.fill(", ".join(names), 110, initial_indent=f"{group + 's:':14}", subsequent_indent=" " * 14)
        )
    return "\n".join(lines)


def main(arguments: list[str] | None = None) -> int:
    """Returns the exit status."""
    if arguments is None:
        arguments = sys.argv[1:]
        atexit.register(gc.freeze)  # or Python spends seconds at exit on collecting all that torch has defined
    if {"-h", "--help"} & set(arguments):
        print(HELP.format(groups=_groups()))
        return 0
    from .launch import launch

    sweeping = bool({"-m", "--multirun"} & set(arguments))
    return launch([quote(argument, sweeping) for argument in arguments], sweeping)

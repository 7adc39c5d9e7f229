"""Where more problems can be had, for an analysis that sizes a stage of its own."""

from collections.abc import Sequence
from dataclasses import dataclass

from probes.records import Problem

from .task import Generated


@dataclass(frozen=True)
class Supply:
    """What a job knows of its problems beyond the list itself. Problems that are given in Python have the default."""

    task: Generated | None = None
    """The job's task, if it generates problems."""
    n: int | None = None
    """As the user gave it. It is None where the plan is free to choose, and so is `depths`."""
    depths: Sequence[int] | None = None
    shard: int = 0
    num_shards: int = 1

    def of_shard(self, problems: Sequence[Problem]) -> list[Problem]:
        """This shard's part of them. A pilot is not shared out, since every shard needs all of it."""
        return list(problems[self.shard :: self.num_shards])

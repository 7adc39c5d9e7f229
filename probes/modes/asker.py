"""Ask a model problems, once: traces are kept in the store, and shared by whichever analyses want them."""

import logging
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from probes.engine.generation.generate import generate
from probes.engine.generation.journal import Journal
from probes.engine.generation.sampling import Sampling
from probes.engine.generation.scripts import Completion, Request, Turn
from probes.engine.hooks.edits import Edit
from probes.engine.model.model import Model
from probes.engine.remote.writing import check_sampling
from probes.records import ProbesError, Problem, Store, Trace, digest
from probes.records.trace import common_edits
from probes.tasks.supply import Supply

from .asking import Asking
from .makers import advice_for
from .prompts import Prompt, finish, make_prompt
from .templates import Mode, Wording, load_mode
from .written import already_written, can_go_on, take_up

log = logging.getLogger(__name__)

T = TypeVar("T")
Script = Callable[[Prompt, Completion], Generator[Turn, None, None]]
Items = Sequence[Any]
"""Problems to ask, or traces that are already made."""

_ENOUGH_TO_TELL = 32
"""Tokens by which a model that is going to think has opened its thought."""


@dataclass(frozen=True)
class Writer:
    """What a mode's code is handed to generate with."""

    model: Model
    asking: Asking
    sampling: Sampling
    edits: Sequence[Edit] = ()
    drafts: bool = True
    journal: Journal | None = None

    def completions(self, prompts: list[Prompt], script: Script, logprobs: bool = False) -> list[Completion]:
        """Run the script for each prompt."""
        requests = [
            Request(prompt.trace, partial(script, prompt), prompt.most, prompt.seed, prompt.row) for prompt in prompts
        ]
        return generate(self.model, requests, self.sampling, self.edits, logprobs, self.drafts, self.journal)

    def traces(self, prompts: list[Prompt], script: Script) -> list[Trace]:
        """The same, as graded traces."""
        return [
            finish(prompt, completion)
            for prompt, completion in zip(prompts, self.completions(prompts, script), strict=True)
        ]


class Asker:
    def __init__(
        self,
        model: Model,
        items: Items,
        asking: Asking | None = None,
        store: Store | None = None,
        stamp: Any = None,
        supply: Supply | None = None,
    ) -> None:
        self.model = model
        self.supply = supply or Supply()
        self.asking = asking or Asking()
        self.store = store or Store()
        self.stamp = stamp or self.store.code
        """Names the code that measures with this asker. Work that other code saved is not used."""
        self.advice = advice_for(model)
        self.given: dict[str, list[Trace]] = defaultdict(list)
        self.made: dict[tuple[str, str], Trace] = {}
        self.too_long: list[str] = []
        """The ids of given traces that were left out."""
        self._modes: dict[str, Mode] = {}
        if items and all(isinstance(item, Trace) for item in items):
            edits = common_edits(items)
            if edits and edits != model.alterations:
                warning = f"These traces were written under {' and '.join(edits)}. They are replayed with no edit."
                self.store.tell_once(log.warning, warning)
            fitting = self._fitting(model.adopt(items, must_fit=False))
            for trace in fitting:
                self.given[trace.mode].append(trace)
            self.problems = list({trace.problem.id: trace.problem for trace in fitting}.values())
        elif items and all(isinstance(item, Problem) for item in items):
            named = len({problem.id for problem in items} - {""}) == len(items)
            self.problems = list(items) if named else [replace(p, id=f"{p.id}#{i}") for i, p in enumerate(items)]
        else:
            raise ProbesError("Give a list of problems (from make_problems or read_problems), or a list of traces.")

    def _fitting(self, traces: list[Trace]) -> list[Trace]:
        """Those that fit in the model's context. One long trace should not cost a user the rest of the file."""
        fitting = [trace for trace in traces if len(trace.ids) <= self.model.context]
        if not fitting:
            self.model.check_fits(len(traces[0].ids), f"Trace {traces[0].id}")
        self.too_long = [trace.id for trace in traces if len(trace.ids) > self.model.context]
        if self.too_long:
            warning = f"Left out, as too long for the model's context: {', '.join(self.too_long[:10])}"
            self.store.tell_once(log.warning, f"{warning} ({len(self.too_long)} of {len(traces)} traces).")
        return fitting

    def mode(self, name: str) -> Mode:
        """Imported traces are closed and continued as `free` ones are."""
        if name not in self._modes:
            folders = [self.asking.templates, Path(self.model.name) / "modes"]
            mode = load_mode("free" if name == "imported" else name, [folder for folder in folders if folder])
            mode.function()  # so that a slip in its name is found before any long work
            options = {key: self.asking.options.get(key, value) for key, value in mode.options.items()}
            self._modes[name] = replace(mode, options=options)
        return self._modes[name]

    def sampling(self, mode: str) -> Sampling:
        """The user's, or else what the model's makers advise for this mode."""
        return self.advice.sampling(self.asking, self.mode(mode).thinking)

    def samples(self, mode: str) -> int:
        """Samples a problem. A greedy mode beside a sampled one is asked once, as it would only repeat itself."""
        return self.asking.samples if self.sampling(mode).temperature else 1

    def writer(self, mode: str, edits: Sequence[Edit] = ()) -> Writer:
        """What writes in this mode, and keeps its tokens in the store."""
        described = "; ".join(edit.description for edit in edits)
        journal = Journal(self.store, (self.model.fingerprint, described))
        return Writer(self.model, self.asking, self.sampling(mode), edits, journal=journal)

    def modes(self, names: Sequence[str] | None, default: Sequence[str], announce: bool = True) -> list[str]:
        """The modes to use, each checked against the model before any long work."""
        names = list(dict.fromkeys(names or self._usual_modes(default)))
        if unused := set(self.asking.options) - {key for name in names for key in self.mode(name).options}:
            raise ProbesError(
                f"asking.options.{min(unused)} is not an option of {', '.join(names)}. Check its spelling."
            )
        for name in names:
            if self.given and name not in self.given:
                raise ProbesError(f"The traces have no mode {name}, only {', '.join(self.given)}. Leave modes unset.")
        if not self.given:
            self._check_asking(names)
            self.announce(names if announce else [])
        return names

    def _usual_modes(self, default: Sequence[str]) -> Sequence[str]:
        """An analysis's default modes, or those of the given traces that stand for them."""
        if not self.given:
            return default
        usual = [name for name in default if name in self.given]
        if usual and all(self.mode(name).one_pass for name in usual):
            usual += [name for name in self.given if not self.mode(name).one_pass]  # native, say, in place of think
        return usual or list(self.given)

    def _check_asking(self, names: Sequence[str]) -> None:
        own_examples = not isinstance(self.asking.examples, int) and self.asking.examples
        if own_examples and not any(self.mode(name).examples for name in names):
            raise ProbesError(f"{names[0]} shows no worked examples. Use a mode that does, such as think.")
        if self.asking.samples > 1 and not any(self.sampling(name).temperature for name in names):
            raise ProbesError("samples changes nothing in greedy decoding. Set asking.temperature too.")
        longest = max(self.problems, key=lambda problem: len(problem.question))
        for name in names:
            length = len(self.prompt(name, longest).trace.prompt_ids) + 1
            self.model.check_can_write(length, f"The prompt of problem {longest.id}")
            check_sampling(self.model, self.sampling(name))
            self.mode(name).function()(self.writer(name), [], **self.mode(name).options)  # checks the options
        if self.asking.template_args:
            self.model.vocabulary.template.check_switches(list(self.asking.template_args))

    def announce(self, modes: Sequence[str], most: int | None = None) -> None:
        """Say how each mode samples and how much it may write, which is `most` if an analysis sets the cap."""
        longest = max(self.problems, key=lambda problem: len(problem.solution))
        for name in modes:
            thinking = self.mode(name).thinking
            prompt = self.prompt(name, longest)
            room = self.model.writing_context - len(prompt.trace.prompt_ids)
            cap = min(prompt.most if most is None else most, room)
            self.store.tell_once(log.info, f"{name}: {self.sampling(name)}, at most {cap:,} tokens a trace.")
            not_applied = self.advice.usage(thinking).not_applied
            if not_applied and self.advice.is_followed(self.asking, thinking):
                warning = f"{name} samples without the generation config's {' and '.join(not_applied)}."
                self.store.tell_once(log.warning, warning)

    def prompt(self, mode: str, problem: Problem, wording: int = 0, sample: int = 0) -> Prompt:
        """A problem in a mode's words."""
        return make_prompt(self.model.vocabulary, self.asking, self.mode(mode), problem, wording, sample, self.advice)

    def prompt_of(self, trace: Trace) -> Prompt:
        """The prompt that a trace came from, for going on from part of it."""
        mode = self.mode(trace.mode)
        if trace.mode == "imported":
            seed = int(digest(self.asking.seed, trace.id), 16)
            made = Prompt(trace, mode, self.wording(trace), False, 2 * len(trace.output_ids) + 48, seed)
        else:
            made = self.prompt(trace.mode, trace.problem, trace.wording, trace.sample)
        # What a log said of the old output, such as its verdict, does not hold for a new one.
        source = {key: value for key, value in trace.source.items() if key in ("prompt", "messages", "thought_marks")}
        blank = replace(trace, output_ids=(), text="", token_lengths=(), forced=(), discarded=0, source=source)
        return replace(made, trace=blank, wording=self.wording(trace), most=max(made.most, len(trace.output_ids) + 48))

    def wording(self, trace: Trace) -> Wording:
        """The one that a trace was asked in. An imported thought is closed as a `native` one is."""
        mode = "native" if trace.mode == "imported" and trace.thought_end else trace.mode
        wordings = self.mode(mode).wordings_in(trace.problem.language)
        return wordings[trace.wording % len(wordings)]

    def key(self, *parts: Any) -> Any:
        """A key of the store, which also covers the weights and the code that measures."""
        return self.model.fingerprint, self.stamp, parts

    def each(
        self,
        stage: str,
        items: Sequence[T],
        key: Callable[[T], Any],
        work: Callable[[list[T]], Any],
        size: int = 0,
        tokens: Callable[[T], int] = lambda _: 0,
    ) -> list[Any]:
        """`Store.each`, with keys that also cover the stage, the weights and the code. `tokens` says how many an item
        puts through the model, so that long traces are saved a few at a time."""
        with self.model.sharing():
            return self.store.each(
                stage,
                items,
                lambda item: self.key(stage, key(item)),
                work,
                size or self.model.unit,
                share=lambda item: tokens(item) / self.model.unit_tokens,
            )

    def ask(
        self,
        mode: str,
        problems: Sequence[Problem] | None = None,
        wording: int = 0,
        edits: Sequence[Edit] = (),
        label: str = "",
        how: Callable[[Writer, list[Prompt]], list[Trace]] | None = None,
    ) -> list[Trace]:
        """`label` is added to the stage's name, and `how` stands in for the mode's code. Edited traces are not among
        those that a result reports."""
        if problems is None and self.given and not edits:
            traces = [trace for trace in self.given.get(mode, ()) if trace.wording == wording]
        else:
            prompts: list[Prompt] = []
            for problem in self.problems if problems is None else problems:
                for sample in range(self.samples(mode)):
                    prompts.append(replace(self.prompt(mode, problem, wording, sample), row=len(prompts)))
            stage = f"Asking {mode}{label}" + (f", wording {wording + 1}" if wording else "")
            spec = self.mode(mode)
            traces = self.write(stage, prompts, how or partial(spec.function(), **spec.options), edits)
        if not edits:
            self.made |= {(trace.mode, trace.id): trace for trace in traces}
        return traces

    def write(
        self,
        stage: str,
        prompts: list[Prompt],
        how: Callable[[Writer, list[Prompt]], list[Trace]],
        edits: Sequence[Edit] = (),
    ) -> list[Trace]:
        """A trace for each of one mode's prompts: the run's own where it has one, and otherwise from `how`."""
        if not prompts:
            return []
        spec = prompts[0].mode
        writer = self.writer(spec.name, edits)
        described = (*self.model.alterations, *(edit.description for edit in edits))
        held = already_written(self.model, self.store, prompts, described)
        beginnings = {}
        for index, (prompt, trace) in enumerate(zip(prompts, held, strict=True)):
            if trace and can_go_on(self.model, prompt, trace):
                beginnings[id(prompt)] = trace
                held[index] = None
        asked = digest(stage, asdict(spec), asdict(writer.sampling), described, self.model.writing_context)

        def key(prompt: Prompt) -> Any:
            # Other code makes the trace again from the journal's tokens, with no model. Any analysis may ask for it.
            problem = prompt.problem
            graded_by = (problem.golds, problem.choices, problem.symbolic, problem.solution)
            of_prompt = (prompt.trace.prompt_ids, prompt.most, prompt.seed)
            return self.model.fingerprint, self.store.code, asked, of_prompt, graded_by

        def work(unit: list[Prompt]) -> list[dict[str, Any]]:
            assert writer.journal
            journal = writer.journal.of_writer(None if described else self.model.served, writer.sampling, False)
            for prompt in unit:
                if id(prompt) in beginnings:
                    take_up(journal, prompt, beginnings[id(prompt)])
            traces = [replace(trace, edits=described) for trace in how(writer, unit)]
            if spec.thinking and not described and not self.model.is_in_training:
                _check_thoughts([*filter(None, held), *traces, *written])
            written.extend(traces)
            return [trace.to_json() for trace in traces]

        written: list[Trace] = []
        missing = [prompt for prompt, trace in zip(prompts, held, strict=True) if trace is None]
        with self.model.sharing():
            saved = iter(self.store.each(stage, missing, key, work, self.model.writing_unit))
        return [
            trace or Trace.from_json(next(saved), prompt.problem) for prompt, trace in zip(prompts, held, strict=True)
        ]

    def reference(self, mode: str, problem: Problem) -> Trace:
        """The trace of a model that wrote the worked solution and the gold answer."""
        prompt, vocabulary = self.prompt(mode, problem), self.model.vocabulary
        text = prompt.worked(vocabulary)
        ids, span = vocabulary.continuation(prompt.trace.prompt_ids, text), (len(text) - len(problem.answer), len(text))
        pieces = vocabulary.pieces(ids, prompt.trace.prompt_ids)
        trace = replace(prompt.trace, text="".join(pieces), output_ids=ids, token_lengths=tuple(map(len, pieces)))
        trace = replace(trace, answer=problem.answer, answer_span=span, correct=True)
        self.model.check_fits(len(trace.ids), f"The worked solution of problem {problem.id}")
        return trace


def _check_thoughts(traces: list[Trace]) -> None:
    """Refuse a thinking mode in which most traces have no thought."""
    telling = [trace for trace in traces if not trace.cut_off or len(trace.output_ids) >= _ENOUGH_TO_TELL]
    without = [trace for trace in telling if not trace.thought_end]
    if 2 * len(without) > len(telling):
        raise ProbesError(
            f"The mode {traces[0].mode} is meant to think, but {len(without)} of {len(telling)} traces have no "
            f"thought. One starts {without[0].text[:60]!r}. Use the mode free, or see that asking.system leaves "
            "thinking on, or name the thought's marks as model.thought_marks."
        )

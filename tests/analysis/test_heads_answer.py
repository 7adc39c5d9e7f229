"""The heads' answer, tested as an answer: on planted heads, on random weights, and over simulated readings."""

from dataclasses import replace

import numpy as np
import pandas as pd
import planted
import pytest
import tiny

from probes import Asking, Problem, analyze_heads, ask, make_problems
from probes.analysis.common import held_out
from probes.analysis.heads import ANALYSIS, HeadsOptions, plan, rule
from probes.analysis.heads.chains import WorkedChains, worked_chains
from probes.analysis.heads.conclude_answer import conclude_verdict
from probes.analysis.heads.contrasts import contrasts
from probes.analysis.heads.measure_ablation import _harm
from probes.analysis.heads.scores import SUMS, Heads, Scores
from probes.analysis.heads.sets import named_sets
from probes.methods.ablation import estimate_mean_ablation, in_own_heads, mean_ablation, mean_activations
from probes.methods.sweeps import sweep
from probes.modes.asker import Asker
from probes.records import Readings, Store, Trace
from probes.tasks.chains import Arithmetic
from probes.tasks.supply import Supply

BRIEF = Asking(examples=0, max_tokens=4)
LOOKUPS = planted.Lookup().problems(None, 4, 0)


def answer_of(model, supply, store=None, **options):
    readings = ANALYSIS.measure(model, LOOKUPS, modes=["direct"], supply=supply, store=store, controls=False, **options)
    return ANALYSIS.publish(readings)


def stages_in(store):
    stages = []
    store.progress = lambda stage, done, *_: stages.append(stage) if not done else None
    return stages


def test_planted_heads_are_named_and_needed_and_the_pilot_is_not_run_twice(with_decoys):
    store, supply = Store(), Supply(planted.Lookup())
    stages = stages_in(store)
    asker = ANALYSIS.asker(with_decoys, LOOKUPS, None, store, supply)
    planned = plan.stages(asker, ["direct"], HeadsOptions(controls=False), {})
    result = answer_of(with_decoys, supply, store, top=2)
    assert stages.count("Trying the ablation") == 1

    answer, verdict = result.summary["answer"], result.summary["verdict"]
    tracker, copier = (f"L{planted.LAYER}H{head}" for head in (planted.TRACKER, planted.COPIER))
    assert (answer["status"], set(answer["named"])) == ("answered", {tracker, copier})
    assert (verdict["kind"], verdict["kept_on_words"]["value"]) == ("partly", pytest.approx(0.5, abs=0.01))
    assert "The answer needs them: " in answer["text"]
    assert verdict["need"]["named"]["value"] > 0.7
    assert verdict["need"]["random"]["value"] == 0
    assert f"on {verdict['need']['named']['n']} chains" in planned[1].what
    assert next(iter(result.summary["screen"]["leaders"])) in (tracker, f"L{planted.LAST_LAYER}H0")
    assert [trace.problem for trace in result.traces] == LOOKUPS


def test_too_few_problems_leave_it_open_and_the_growth_that_it_asks_for_answers_it(with_decoys):
    few = answer_of(with_decoys, Supply(planted.Lookup(), n=4, depths=[1])).summary["answer"]
    assert few["status"] == "open"
    grown = answer_of(with_decoys, Supply(planted.Lookup(), n=4 * few["grow"]["n"], depths=[1]), top=1)
    assert grown.summary["answer"]["status"] == "answered"


def test_random_weights_name_nothing_on_any_task_and_are_never_ablated():
    store = Store()
    stages = stages_in(store)
    problems = [Problem("What is 2 + 3?", "5")]
    model = tiny.fresh(seed=0, initializer_range=0.02)
    result = analyze_heads(model, problems, asking=BRIEF, store=store, controls=False)
    answer = result.summary["answer"]
    assert (answer["status"], answer["named"]) == ("answered", [])
    assert answer["text"].startswith("On short worked chains of arithmetic, none of the")
    assert not [stage for stage in stages if "blat" in stage or "words" in stage]


def test_chains_have_a_distractor_obey_n_and_depths_and_are_extended_by_a_larger_count():
    def chains(**given):
        asker = Asker(tiny.model("llama"), make_problems(n=1), BRIEF, supply=Supply(Arithmetic(), **given))
        return worked_chains(asker, "think")

    def problems(numbers):
        return [one.layout.trace.problem for one in numbers]

    free = chains()
    assert problems(free.held_out(30))[:9] == problems(free.held_out(9))
    assert all(problem.distractors for problem in problems(free.choosing))
    fixed = chains(n=4, depths=[1, 3])
    assert sorted(problem.depth for problem in problems(fixed.choosing + fixed.held_out(30))) == [1] * 4 + [3] * 4


@pytest.mark.parametrize(("order", "are_used"), [("interleaved", False), ("shuffled", True)])
def test_the_job_s_problems_are_used_only_where_position_does_not_tell_the_needed_operand(order, are_used):
    problems = make_problems(depths=[2], n=32, distractors=1, order=order)
    chains = worked_chains(Asker(tiny.model("llama"), problems, BRIEF), "think")
    assert (chains.choosing[0].layout.trace.problem in problems) == are_used
    _, left = contrasts(chains.choosing)
    assert min(left.values()) > 0.2


def test_only_a_step_that_the_unedited_model_gets_right_can_be_broken():
    problems = [problem for problem in make_problems(depths=[2], n=8, distractors=1) if len(problem.steps) == 3]
    chains = WorkedChains(Asker(tiny.model("llama"), problems, BRIEF), "think", None)
    numbers, *_ = chains.choosing + chains.held_out(1)
    measured = sorted([numbers.query(use) for use in numbers.uses] + [result.start - 1 for result in numbers.results])
    # Three steps of two operands and a result, and then the final answer.
    is_likeliest = np.ones((3, 10))
    is_likeliest[:, 2] = 0
    is_likeliest[1, [0, 9]] = 0
    is_likeliest[2, [3, 5, 6]] = 0
    harm = _harm(numbers, measured, np.stack([is_likeliest - 1, is_likeliest], axis=-1))
    assert (harm["steps_right"].tolist(), harm["steps_broken"].tolist()) == ([2, 2], [0, 2])


def test_each_chain_has_random_sets_of_its_own_from_the_named_heads_layers():
    heads, named = Heads(range(4), 16, 4), [17, 18, 50]
    drawn = [one.members for chain in "abcd" for one in named_sets(heads, named, chain) if one.kind == rule.RANDOM]
    assert len(set(drawn)) == 8
    for members in drawn:
        assert heads.layer[list(members)].tolist() == [1, 1, 3]
        assert len({*members, *named}) == 6


def test_each_trace_loses_its_own_heads_and_a_small_ablation_is_as_the_backward_pass_estimates():
    model = tiny.model("llama")
    traces = ask(model, make_problems(depths=[1], n=2), asking=BRIEF, worked=True)
    means = mean_activations(model, traces, ["z"])
    ablation = mean_ablation("z", means)
    own = [[(0, 1), (1, 2)], [(1, 3)]]
    edits = {row: mean_ablation("z", means, heads=heads) for row, heads in enumerate(own)}
    edits["own"] = in_own_heads(ablation, own)
    slightly = replace(ablation, change=lambda x, at: x.lerp(ablation.change(x, at), 0.003))
    edits["slightly"] = in_own_heads(slightly, [[(1, 3)]] * 2)
    effects = sweep(model, traces, edits, each=True)["effect"].to_numpy().reshape(4, 2)
    assert effects[2] == pytest.approx(effects[:2].diagonal(), abs=1e-4)
    assert estimate_mean_ablation(model, traces, "z", means)[:, 1, 3] == pytest.approx(effects[3] / 0.003, rel=0.05)


def simulated(rng, traces, tracking, kept, broken):
    """Readings of heads with these true scores, which keep that share on words, and whose ablation breaks steps that
    often. Random heads break a tenth. Chains differ in how hard they are, which all heads feel."""
    heads = Heads(range(4), len(tracking) // 4, 4)

    def scores(truth):
        sums = truth * rng.gamma(8, 1 / 8, (len(traces), 1)) + rng.normal(0, 0.1, (len(traces), len(truth)))
        return Scores(traces, np.repeat(sums[..., None], len(SUMS), -1), np.ones((len(traces), len(SUMS))))

    numbers = scores(tracking)
    rows = []
    for trace in np.array(traces)[held_out(traces)]:
        right, fragility = rng.integers(4), rng.uniform(0, 2)
        for kind, draw, chance in [(rule.NAMED, 0, broken), (rule.RANDOM, 0, 0.1), (rule.RANDOM, 1, 0.1)]:
            rows.append((trace.id, trace.id, kind, draw, right, rng.binomial(right, chance * fragility)))
    need = pd.DataFrame(rows, columns=["id", "family", "set", "draw", "steps_right", "steps_broken"])
    facts = {"chains": {"is_fixed": False}, "named": rule.named(numbers), "causal_n": 24}
    readings = Readings({"need": need.assign(k=1, borrowed=0, heads="")}, facts | {"left_after_matching": {"score": 1}})
    return conclude_verdict(readings, heads, numbers, scores(kept * tracking), numbers)


def test_at_most_one_in_twenty_of_the_answers_given_is_wrong():
    rng = np.random.default_rng(0)
    blank = Trace(Problem("", "1"))
    traces = [replace(blank, problem=Problem(f"{i}?", "1", id=str(i)), id=str(i)) for i in range(48)]
    mistakes = []
    for _ in range(100):
        # Each truth is often at the very size that makes some answer wrong.
        tracking = np.zeros(32)
        tracking[:3] = [rng.choice([0, rule.STRONG, 0.6, 0.6]), rule.CONFIRMED, rule.CONFIRMED]
        kept = rng.choice([0.1, rule.MOSTLY, 0.9])
        excess = rng.choice([0, rule.NEEDED, rule.NOT_NEEDED, 0.4, 0.4])
        verdict = simulated(rng, traces, tracking, kept, 0.1 + excess)
        if verdict.missing is None and not verdict.heads:
            mistakes.append(tracking[0] >= rule.STRONG)
        elif verdict.missing is None:
            true_kind = {0.1: "numbers", rule.MOSTLY: "partly", 0.9: "copying"}[kept]
            need_is_true = excess > rule.NEEDED if verdict.needed else excess < rule.NOT_NEEDED
            mistakes.append(verdict.heads != ["L0H0"] or verdict.kind != true_kind or not need_is_true)
    assert len(mistakes) > 30
    assert np.mean(mistakes) <= 0.05

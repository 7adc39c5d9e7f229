"""Fine-tuning with TRL: on answers, on worked steps, or by GRPO."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import PrinterCallback, TrainerCallback, set_seed

from probes.analysis.training import TrainOptions
from probes.engine.model.model import Model
from probes.records import seeded
from probes.runs.disk import new_folder
from probes.runs.folder import RunFolder
from probes.training import scratch
from probes.training.data import TrainingSet
from probes.training.parts import lora_config, matched_ranks
from probes.training.passes import plan_passes, shorten_passes

_LOGS_A_MEASUREMENT = 5


def make_trainer(model: Model, data: TrainingSet, options: TrainOptions, folder: RunFolder, seed: int) -> Any:
    """TRL's trainer for the method, which keeps its checkpoints in the run's folder and reports its progress there."""
    import trl

    set_seed(seed)  # for the adapters' first weights
    on_cuda = model.device.type == "cuda" or (bool(options.scratch) and torch.cuda.is_available())
    plan = plan_passes(model, data.lengths(supervised=options.method != "grpo"), options.batch, on_cuda)
    arguments = {
        "output_dir": str(folder.path / "checkpoints"),
        "max_steps": options.steps,
        "per_device_train_batch_size": plan.rows,
        "gradient_accumulation_steps": options.batch // plan.rows,
        "learning_rate": options.rate,
        "warmup_steps": options.steps // 20,
        "seed": seed,
        "use_cpu": not on_cuda and model.device.type == "cpu",
        "bf16": on_cuda and torch.cuda.is_bf16_supported(False),
        "save_steps": options.every,
        "save_total_limit": 2,
        "logging_steps": max(1, options.every // _LOGS_A_MEASUREMENT),
        "disable_tqdm": True,
    }
    if not plan.recomputes:
        # TRL recomputes activations unless it is told not to. The setting has been renamed.
        is_renamed = hasattr(trl.SFTConfig, "activation_checkpointing")
        arguments["activation_checkpointing" if is_renamed else "gradient_checkpointing"] = False
    shared = {"model": model.network, "processing_class": model.vocabulary.tokenizer, "callbacks": [_Progress(folder)]}
    if options.rank and options.has_adapter:
        shared["peft_config"] = lora_config(matched_ranks(model, options.parts, options.rank))

    if options.method == "grpo":
        config = trl.GRPOConfig(**arguments, num_generations=options.generations, max_completion_length=data.max_tokens)
        reward = _shuffled(data, seed) if options.shuffle_rewards else data.reward
        trainer = trl.GRPOTrainer(**shared, args=config, train_dataset=data.prompts, reward_funcs=reward)
    else:
        config = trl.SFTConfig(**arguments, max_length=None)
        trainer = trl.SFTTrainer(**shared, args=config, train_dataset=data.supervised)
    trainer.remove_callback(PrinterCallback)
    shorten_passes(model.network, plan.shares_prefix)
    return trainer


def _shuffled(data: TrainingSet, seed: int) -> Callable[..., list[float]]:
    """The control for GRPO: the batch earns the same rewards, but each goes to a completion at random."""

    def shuffled_reward(trainer_state: Any, **columns: Any) -> list[float]:
        rewards = data.reward(**columns)
        seeded(seed, "rewards", trainer_state.global_step).shuffle(rewards)
        return rewards

    return shuffled_reward


class _Progress(TrainerCallback):
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Open the stage, which counts from any checkpoint."""
        self.resumed_at = state.global_step
        self.folder.progress("Training", 0, state.max_steps - self.resumed_at)

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **_: Any) -> None:
        """Report each step whose loss is logged."""
        if "loss" in logs:
            self.folder.progress("Training", state.global_step - self.resumed_at, state.max_steps - self.resumed_at)


def last_checkpoint(folder: RunFolder, options: TrainOptions) -> str | None:
    """The trainer writes its state last, so a checkpoint that has one is whole. From the final one there would be no
    step left to take."""
    whole = [path.parent for path in folder.path.glob("checkpoints/checkpoint-*/trainer_state.json")]
    by_step = {int(path.name.removeprefix("checkpoint-")): path for path in whole}
    by_step.pop(options.steps, None)
    return str(by_step[max(by_step)]) if by_step else None


def save_weights(trainer: Any, model: Model, options: TrainOptions, folder: Path, had_adapter: bool) -> None:
    """As `adapter/` or `model/`. An adapter that was trained on top of another would, loaded alone, give a model that
    nobody has measured, so that one is merged."""
    if options.has_adapter and not had_adapter:
        with new_folder(folder / "adapter") as partial:
            trainer.model.save_pretrained(partial)
        return
    whole = trainer.model.merge_and_unload() if options.has_adapter else trainer.model
    modes = scratch.MODES if options.scratch else Path(model.name, "modes")
    scratch.save_model(folder / "model", whole, model.vocabulary.tokenizer, modes)

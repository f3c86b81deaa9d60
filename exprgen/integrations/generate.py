"""`exprgen.generate`: it cannot return an invalid text, nor one that the budget changed unnoticed."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from tqdm import tqdm

from exprgen.constraints.sources import ConstraintSource, constraints_of
from exprgen.errors import BudgetExceeded, SettingError, require_count
from exprgen.integrations.batch import Batch
from exprgen.integrations.model_call import ModelCall
from exprgen.integrations.outputs import Output
from exprgen.integrations.prompts import Prompt, encode, listed
from exprgen.integrations.through_loop import keeper_of, option_that_loop_lacks, outputs_from_loop
from exprgen.integrations.through_transformers import outputs_from_transformers
from exprgen.models.context import check_context, eos_ids
from exprgen.models.interfaces import Model, Tokenizer
from exprgen.models.logits import without_dropout
from exprgen.models.vocabularies import vocabulary_of
from exprgen.sampling.forward.eligibility import longest_text
from exprgen.sampling.forward.linear import own_dtype, sampler_dtype


def generate(
    model: Model,
    tokenizer: Tokenizer,
    prompts: Prompt | Sequence[Prompt],
    grammar: ConstraintSource | Sequence[ConstraintSource],
    max_new_tokens: int,
    *,
    start: str = "start",
    on_budget: Literal["raise", "close"] = "raise",
    seed: int | None = None,
    dtype: str | torch.dtype | None = None,
    fast: bool | None = None,
    progress: bool = False,
    **options: Any,
) -> list[Output]:
    """Valid texts, without their prompts: `num_return_sequences` for each prompt or chat.

    `grammar` is any constraint, or a list with one for each prompt. `options` are those of `model.generate`. If the
    budget overruled the model in any text, this raises `BudgetExceeded`, unless `on_budget` is "close". `fast` insists
    on exprgen's own loop, or with False on transformers'. `dtype` is the precision of our loop, and by default the
    model's.
    """
    if on_budget not in ("raise", "close"):
        raise SettingError(f"on_budget must be 'raise' or 'close', not {on_budget!r}")
    if not (fast is None or isinstance(fast, bool)):
        raise SettingError(f"fast must be True, False or None, not {fast!r}")
    require_count("seed", 0 if seed is None else seed, 0)
    vocabulary = vocabulary_of(tokenizer, _eos(model, tokenizer, options))
    call = ModelCall(model, vocabulary.eos, options)
    prompts = listed(prompts)
    constraints = constraints_of(grammar, start)
    automata = [constraint.guide(vocabulary) for constraint in constraints]
    if len(automata) not in (1, len(prompts)):
        raise SettingError(f"{len(automata)} grammars for {len(prompts)} prompts; give one, or one for each")
    for automaton in automata:
        automaton.check_budget(max_new_tokens)
    if not prompts:
        return []
    rows = [encode(tokenizer, prompt) for prompt in prompts]
    check_context(model, max(1, *map(len, rows)), max_new_tokens)
    opening = vocabulary.eos[0] if tokenizer.bos_token_id is None else tokenizer.bos_token_id
    batch = Batch(rows, automata * (len(prompts) // len(automata)), max_new_tokens, opening)

    total = len(prompts) * (call.setting("num_return_sequences") or 1)
    with tqdm(total=total, disable=None if progress else True, delay=1, unit="text", leave=False) as bar:
        outputs = _outputs(model, tokenizer, call, batch, seed, dtype, fast, bar.update)
    for index, output in enumerate(outputs):
        output.parse = constraints[index * len(constraints) // len(outputs)].parse
    if on_budget == "raise" and (closed := sum(output.closed for output in outputs)):
        raise BudgetExceeded(
            f"the budget of {max_new_tokens} tokens overruled the model in {closed} of {len(outputs)} outputs; "
            'raise max_new_tokens, or pass on_budget="close" to accept such texts',
            outputs,
        )
    return outputs


def _outputs(
    model: Model,
    tokenizer: Tokenizer,
    call: ModelCall,
    batch: Batch,
    seed: int | None,
    dtype: str | torch.dtype | None,
    fast: bool | None,
    progress: Callable[[int], object],
) -> list[Output]:
    """From our own loop if it fits, and otherwise from transformers'."""
    precision = None if dtype is None else sampler_dtype(dtype, model.device)
    changes_precision = precision not in (None, model.dtype)
    if fast is None and not changes_precision and model.device.type != "cpu":
        fast = False  # the loop is the default only where it has been run
    if fast is False:
        obstacle: str | None = "fast is False"
    elif batch.longest > longest_text(model):
        obstacle = f"the model's positions change past {longest_text(model)} tokens"
    elif not (obstacle := option_that_loop_lacks(call)):
        keeper = keeper_of(model)
        with keeper.lock:
            if runner := keeper.current(model, tokenizer, precision or own_dtype(model)):
                return outputs_from_loop(runner, call, batch, seed, progress)
            obstacle = keeper.obstacle
    if fast or changes_precision:
        wish = "fast=True" if fast else f"dtype={dtype}"
        raise SettingError(f"{wish} needs exprgen's own loop, which cannot serve this call: {obstacle}")
    with without_dropout(model):
        return outputs_from_transformers(call, batch, seed, progress)


def _eos(model: Model, tokenizer: Tokenizer, options: dict[str, Any]) -> list[int]:
    for given in (options.get("eos_token_id"), getattr(options.get("generation_config"), "eos_token_id", None)):
        if given is not None:
            ids = np.ravel(given.cpu() if isinstance(given, torch.Tensor) else given).tolist()
            for token in ids:
                require_count("eos_token_id", token, 0)
            return ids
    return eos_ids(model, tokenizer)

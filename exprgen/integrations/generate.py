"""generate() wrapped so that it cannot return an invalid text, nor one that the budget changed unnoticed."""

from collections.abc import Sequence
from typing import Any, Literal

import torch

from exprgen.constraints.sources import GrammarSource, compile_grammars
from exprgen.engine.guide import AnyGuide
from exprgen.engine.healing import Healing
from exprgen.errors import BudgetExceeded, SettingError
from exprgen.integrations.healed_calls import HealedStreamer, MinimumAfterHealing
from exprgen.integrations.model_call import ModelCall, left_padded
from exprgen.integrations.outputs import Output, OutputProcessor
from exprgen.models.context import check_context, eos_ids
from exprgen.models.interfaces import Model, Tokenizer
from exprgen.models.vocabularies import vocabulary_of


def generate(
    model: Model,
    tokenizer: Tokenizer,
    prompts: str | Sequence[str],
    grammar: GrammarSource | Sequence[GrammarSource],
    max_new_tokens: int,
    *,
    start: str = "start",
    on_budget: Literal["raise", "close"] = "raise",
    **options: Any,
) -> list[Output]:
    """Valid texts, without their prompts: `num_return_sequences` for each prompt. `options` go to `model.generate`.

    If the budget overruled the model in any of them, this raises `BudgetExceeded`, unless `on_budget` is "close".
    """
    if on_budget not in ("raise", "close"):
        raise SettingError(f"on_budget must be 'raise' or 'close', not {on_budget!r}")
    vocabulary = vocabulary_of(tokenizer, _eos(model, tokenizer, options))
    call = ModelCall(model, vocabulary.eos, options)
    prompts = [prompts] if isinstance(prompts, str) else list(prompts)
    automata = compile_grammars(grammar, vocabulary, start)
    if len(automata) not in (1, len(prompts)):
        raise SettingError(f"{len(automata)} grammars for {len(prompts)} prompts; give one, or one for each")
    for automaton in automata:
        automaton.check_budget(max_new_tokens)
    if not prompts:
        return []
    automata = automata * (len(prompts) // len(automata))
    pad = vocabulary.eos[0]
    opening = [pad if tokenizer.bos_token_id is None else tokenizer.bos_token_id]
    rows = [_encode(tokenizer, prompt) or opening for prompt in prompts]
    check_context(model, max(map(len, rows)), max_new_tokens)

    guides: Sequence[AnyGuide] = automata
    budget = max_new_tokens
    healings = [Healing(automaton, row[-1]) for automaton, row in zip(automata, rows, strict=True)]
    if any(healing.heals for healing in healings):
        if (streamer := options.get("streamer")) is not None:
            whole_prompts = left_padded(rows, pad, torch.device("cpu"))["input_ids"]
            call.options["streamer"] = HealedStreamer(streamer, whole_prompts, healings)
        rows = [row[: len(row) - healing.heals] or opening for row, healing in zip(rows, healings, strict=True)]
        if least := call.setting("min_new_tokens"):
            call.processors.insert(0, MinimumAfterHealing(healings, max(map(len, rows)), least))
        guides, budget = healings, max_new_tokens + 1
    call.processors.append(processor := OutputProcessor.following(guides, budget))
    outputs = processor.outputs(call.run(rows, budget))
    if on_budget == "raise" and (closed := sum(output.closed for output in outputs)):
        raise BudgetExceeded(
            f"the budget of {max_new_tokens} tokens overruled the model in {closed} of {len(outputs)} outputs; "
            'raise max_new_tokens, or pass on_budget="close" to accept such texts',
            outputs,
        )
    return outputs


def _eos(model: Model, tokenizer: Tokenizer, options: dict[str, Any]) -> list[int]:
    for given in (options.get("eos_token_id"), getattr(options.get("generation_config"), "eos_token_id", None)):
        if given is not None:
            return torch.as_tensor(given).flatten().tolist()
    return eos_ids(model, tokenizer)


def _encode(tokenizer: Tokenizer, prompt: str) -> list[int]:
    # A chat template may have written the BOS that the tokenizer would add.
    has_bos = bool(tokenizer.bos_token) and prompt.startswith(tokenizer.bos_token)
    return tokenizer.encode(prompt, add_special_tokens=not has_bos)

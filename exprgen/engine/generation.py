"""generate() wrapped so that it cannot return an invalid text, nor one that the budget changed unnoticed."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, Literal

import torch

from exprgen.engine.decoding import Guide
from exprgen.engine.healing import HealedStreamer, Healing, MinimumAfterHealing
from exprgen.engine.outputs import Output, RecordingProcessor
from exprgen.engine.sources import GrammarSource, compile_grammars
from exprgen.engine.vocabulary import vocabulary_of
from exprgen.errors import BudgetExceeded, ExprgenError, ModelError, SettingError, one_line
from exprgen.pretrained import check_context, eos_ids, left_padded

_CUTS_SHORT, _DROPS_MASK, _SET_HERE = "can cut the output short", "can bypass the grammar", "is set by exprgen.generate"
_REFUSED = {
    **dict.fromkeys(("max_time", "stop_strings", "stopping_criteria"), _CUTS_SHORT),
    **dict.fromkeys(("custom_generate", "assistant_tokenizer", "penalty_alpha", "dola_layers"), _DROPS_MASK),
    **dict.fromkeys(("constraints", "force_words_ids", "diversity_penalty", "assistant_ensemble_weight"), _DROPS_MASK),
    **dict.fromkeys(("inputs", "input_ids", "inputs_embeds", "attention_mask", "token_healing"), _SET_HERE),
}


def generate(
    model: Any,
    tokenizer: Any,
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
    config = _checked_config(model, options)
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

    guides: Sequence[Guide] = automata
    budget = max_new_tokens
    healings = [Healing(automaton, row[-1]) for automaton, row in zip(automata, rows, strict=True)]
    if any(healing.heals for healing in healings):
        if options.get("streamer") is not None:
            whole_prompts = left_padded(rows, pad, torch.device("cpu"))["input_ids"]
            options["streamer"] = HealedStreamer(options["streamer"], whole_prompts, healings)
        rows = [row[: len(row) - healing.heals] or opening for row, healing in zip(rows, healings, strict=True)]
        if least := options.get("min_new_tokens", config.min_new_tokens):
            minimum = MinimumAfterHealing(healings, max(map(len, rows)), least)
            options["logits_processor"] = [minimum, *(options.get("logits_processor") or ())]
        guides, budget = healings, max_new_tokens + 1
    outputs = _run(model, left_padded(rows, pad, model.device), guides, budget, config, options)
    if on_budget == "raise" and (closed := sum(output.closed for output in outputs)):
        raise BudgetExceeded(
            f"the budget of {max_new_tokens} tokens overruled the model in {closed} of {len(outputs)} outputs; "
            'raise max_new_tokens, or pass on_budget="close" to accept such texts',
            outputs,
        )
    return outputs


def _eos(model: Any, tokenizer: Any, options: dict[str, Any]) -> list[int]:
    for given in (options.get("eos_token_id"), getattr(options.get("generation_config"), "eos_token_id", None)):
        if given is not None:
            return torch.as_tensor(given).flatten().tolist()
    return eos_ids(model, tokenizer)


def _encode(tokenizer: Any, prompt: str) -> list[int]:
    # A chat template may have written the BOS that the tokenizer would add.
    has_bos = bool(tokenizer.bos_token) and prompt.startswith(tokenizer.bos_token)
    return tokenizer.encode(prompt, add_special_tokens=not has_bos)


def _checked_config(model: Any, options: dict[str, Any]) -> Any:
    if model.config.is_encoder_decoder:
        raise ModelError("exprgen.generate needs a causal model, not an encoder-decoder")
    config = deepcopy(options.pop("generation_config", None) or model.generation_config)
    if isinstance(options.get("temperature"), int):
        options["temperature"] = float(options["temperature"])
    if "max_length" in options:
        raise SettingError(f"max_length {_SET_HERE}; give max_new_tokens alone")
    for source in (vars(model.generation_config) | options, vars(config) | options):
        if source.get("cache_implementation") == "paged":
            raise SettingError(f"cache_implementation='paged' {_DROPS_MASK}")
        for name, reason in _REFUSED.items():
            if source.get(name) is not None and (reason == _SET_HERE and name in options or source[name]):
                raise SettingError(f"{name} {reason}")
    return config


def _run(
    model: Any, inputs: dict, guides: Sequence[Guide], budget: int, config: Any, options: dict[str, Any]
) -> list[Output]:
    eos, processor = list(guides[0].vocabulary.eos), RecordingProcessor.following(guides, budget)
    processors = [*(options.get("logits_processor") or ()), processor]
    ours = {"max_new_tokens": budget, "eos_token_id": eos, "pad_token_id": eos[0], "return_dict_in_generate": False}
    try:
        # In a config, None stands for the model's default. Only as an argument does it turn an option off.
        turned_off = {name: value for name, value in (options | ours).items() if value is None}
        arguments = config.update(**options | ours) | turned_off | {"logits_processor": processors}
        sequences = model.generate(**inputs, generation_config=config, **arguments)
    except ExprgenError:
        raise
    except ValueError as error:
        raise SettingError(f"generate() refuses these options: {one_line(error)}") from error
    return processor.outputs(sequences.cpu().numpy())

"""generate() wrapped so that it cannot return an invalid text."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np

from exprgen.engine.automaton import Automaton, Mask, State
from exprgen.engine.processor import GrammarLogitsProcessor
from exprgen.engine.sources import GrammarSource, compile_grammars
from exprgen.engine.vocabulary import vocabulary_of
from exprgen.errors import ModelError, SettingError, first_line
from exprgen.pretrained import check_context, eos_ids, left_padded, until_eos

_CUTS_SHORT, _DROPS_MASK, _SET_HERE = "can cut the output short", "can bypass the grammar", "is set by exprgen.generate"
_REFUSED = {
    **dict.fromkeys(("max_time", "stop_strings", "stopping_criteria"), _CUTS_SHORT),
    **dict.fromkeys(("custom_generate", "assistant_tokenizer", "penalty_alpha", "dola_layers"), _DROPS_MASK),
    **dict.fromkeys(("constraints", "force_words_ids", "diversity_penalty", "assistant_ensemble_weight"), _DROPS_MASK),
    **dict.fromkeys(("inputs", "input_ids", "inputs_embeds", "attention_mask", "token_healing"), _SET_HERE),
}


class Healing:
    """Stands where the prompt's last token stood. The model writes it again, or a longer one that starts the output."""

    def __init__(self, automaton: Automaton, token: int, budget: int) -> None:
        self.automaton, self.vocabulary, self.start, self._token = automaton, automaton.vocabulary, None, token
        self.piece = self.vocabulary.pieces[token]
        tokens = np.unique(np.concatenate([[token], *automaton.openers(self.piece, budget)]))
        self.first = Mask(tokens, token if len(tokens) == 1 else None, tokens.tobytes())

    def advance(self, state: tuple[State, int] | None, token: int) -> tuple[State, int]:
        """With the automaton's state goes 1 if the first token wrote output, for then it counts against the budget."""
        if state is not None:
            return self.automaton.advance(state[0], token), state[1]
        if token == self._token:
            return self.automaton.start, 0
        surplus = self.vocabulary.pieces[token][len(self.piece) :] if token in self.first.tokens else b""
        return self.automaton.read(self.automaton.start, surplus), 1

    def allowed(self, state: tuple[State, int] | None, remaining: int) -> Mask:
        return self.first if state is None else self.automaton.allowed(state[0], remaining - state[1])

    def alive(self, state: tuple[State, int] | None) -> bool:
        return state is None or self.automaton.alive(state[0])

    def check_budget(self, budget: int) -> None:
        self.automaton.check_budget(budget - 1)


def generate(
    model: Any,
    tokenizer: Any,
    prompts: str | Sequence[str],
    grammar: GrammarSource | Sequence[GrammarSource],
    max_new_tokens: int,
    *,
    start: str = "start",
    **options: Any,
) -> list[str]:
    """Valid texts, without their prompts: `num_return_sequences` for each prompt. `options` go to `model.generate`."""
    config = _checked_config(model, options)
    prompts = [prompts] if isinstance(prompts, str) else list(prompts)
    vocabulary = vocabulary_of(tokenizer, options.pop("eos_token_id", None) or eos_ids(model, tokenizer))
    automata = compile_grammars(grammar, vocabulary, start)
    if len(automata) not in (1, len(prompts)):
        raise SettingError(f"{len(automata)} grammars for {len(prompts)} prompts; give one, or one for each")
    for automaton in automata:
        automaton.check_budget(max_new_tokens)
    if not prompts:
        return []
    automata = automata * (len(prompts) // len(automata))
    eos = list(vocabulary.eos)
    opening = [eos[0] if tokenizer.bos_token_id is None else tokenizer.bos_token_id]
    # A chat template may have written the BOS that the tokenizer would add.
    has_bos = [bool(tokenizer.bos_token) and prompt.startswith(tokenizer.bos_token) for prompt in prompts]
    rows = [
        tokenizer.encode(text, add_special_tokens=not bos) or opening
        for text, bos in zip(prompts, has_bos, strict=True)
    ]
    check_context(model, max(map(len, rows)), max_new_tokens)

    healings = [Healing(automaton, row[-1], max_new_tokens) for automaton, row in zip(automata, rows, strict=True)]
    healed = [healing.first.only is None for healing in healings]
    texts: dict[int, list[str]] = {}
    for heal in sorted(set(healed)):
        chosen = [index for index in range(len(rows)) if healed[index] == heal]
        guides: list[Any] = [(healings if heal else automata)[index] for index in chosen]
        inputs = left_padded(
            [rows[index][: len(rows[index]) - heal] or opening for index in chosen], eos[0], model.device
        )
        outputs = _run(model, inputs, guides, max_new_tokens + heal, config, options)
        each = len(outputs) // len(chosen)
        for place, (index, guide) in enumerate(zip(chosen, guides, strict=True)):
            texts[index] = _valid_texts(
                guide, outputs[place * each : (place + 1) * each], len(guide.piece) if heal else 0
            )
    return [text for index in range(len(rows)) for text in texts[index]]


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
    model: Any, inputs: dict, guides: list[Any], budget: int, config: Any, options: dict[str, Any]
) -> list[list[int]]:
    eos = list(guides[0].vocabulary.eos)
    processors = [*(options.get("logits_processor") or ()), GrammarLogitsProcessor.following(guides, budget)]
    ours = {"max_new_tokens": budget, "eos_token_id": eos, "pad_token_id": eos[0], "return_dict_in_generate": False}
    config = deepcopy(config)
    try:
        arguments = config.update(**options | ours) | {"logits_processor": processors}
        output = model.generate(**inputs, generation_config=config, **arguments)
    except ValueError as error:
        raise SettingError(f"generate() refuses these options: {first_line(error)}") from error
    return [until_eos(row, eos) for row in output[:, inputs["input_ids"].shape[1] :].tolist()]


def _valid_texts(guide: Any, outputs: list[list[int]], repeated_bytes: int) -> list[str]:
    texts: list[str] = []
    for tokens in outputs:
        state = guide.start
        for token in tokens[:-1]:
            state = guide.advance(state, token)
        if (
            tokens
            and tokens[-1] in guide.vocabulary.eos
            and guide.alive(state)
            and tokens[-1] in guide.allowed(state, 2**31).tokens
        ):
            texts.append(guide.vocabulary.text(tokens, repeated_bytes))
    if not texts:
        raise SettingError("generate() ended a row outside the grammar; one of the options overrides the mask")
    # Beam search pads its answer with dead beams when it finds too few texts.
    return texts + texts[:1] * (len(outputs) - len(texts))

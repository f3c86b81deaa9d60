"""The logits processors of Outlines, XGrammar and llguidance, behind one interface."""

import json
from collections.abc import Callable, Sequence
from copy import deepcopy
from importlib.util import find_spec
from itertools import groupby
from typing import Any, Protocol

import numpy as np
import torch

from exprgen.errors import SettingError
from exprgen.integrations.running_call import Processor
from exprgen.models.interfaces import Model, Tokenizer
from exprgen.tasks.narrowing import TaskGrammar


class Peer(Protocol):
    def compile(self, grammar: str | TaskGrammar) -> Any: ...

    def processor(self, rows: Sequence[Any]) -> Processor:
        """For one generate() call, with a compiled grammar for each row."""


def gbnf(grammar: TaskGrammar) -> str:
    """With left recursion as repetition: llama.cpp refuses the one, and XGrammar is faster on the other."""

    def spell(symbols: list[str]) -> str:
        spelt = [
            f"({' | '.join(map(json.dumps, grammar.spellings[name]))})" if name in grammar.spellings else name
            for name in symbols
        ]
        return " ".join(spelt)

    lines = []
    for name, options in grammar.rules.items():
        heads = " | ".join(spell(option) for option in options if option[0] != name)
        tails = " | ".join(spell(option[1:]) for option in options if option[0] == name)
        lines.append(f"{'root' if name == 'start' else name} ::= ({heads})" + (f" ({tails})*" if tails else ""))
    return "\n".join(lines) + "\n"


def _lark(grammar: str | TaskGrammar) -> str:
    return grammar if isinstance(grammar, str) else grammar.lark()


class XGrammar:
    def __init__(self, model: Model, tokenizer: Tokenizer) -> None:
        import xgrammar

        info = xgrammar.TokenizerInfo.from_huggingface(tokenizer, vocab_size=model.config.vocab_size)
        self._compiler = xgrammar.GrammarCompiler(info, max_threads=torch.get_num_threads())

    def compile(self, grammar: str | TaskGrammar) -> Any:
        import xgrammar

        if isinstance(grammar, str):
            return self._compiler.compile_grammar(xgrammar.Grammar.from_lark(grammar))
        return self.compile_gbnf(gbnf(grammar))

    def compile_gbnf(self, text: str) -> Any:
        return self._compiler.compile_grammar(text)

    def compile_schema(self, schema: Any) -> Any:
        """Not in its strict mode, which forbids the keys that a schema does not name."""
        return self._compiler.compile_json_schema(json.dumps(schema), strict_mode=False)

    def accepts(self, compiled: Any, tokens: list[int]) -> bool:
        import xgrammar

        return all(map(xgrammar.GrammarMatcher(compiled).accept_token, tokens))

    def processor(self, rows: Sequence[Any]) -> Processor:
        from xgrammar.contrib.hf import LogitsProcessor

        return LogitsProcessor(list(rows))


class Llguidance:
    """It ships no processor. This one keeps a matcher for each row and fills their masks in parallel."""

    def __init__(self, model: Model, tokenizer: Tokenizer) -> None:
        import llguidance.hf

        self._tokenizer = llguidance.hf.from_tokenizer(tokenizer, n_vocab=model.config.vocab_size)
        self._executor = llguidance.LLExecutor()
        self._apply: Callable[[torch.Tensor, torch.Tensor], object] = _apply_bits
        if find_spec("xgrammar"):  # the fastest kernel at hand
            import xgrammar

            self._apply = xgrammar.apply_token_bitmask_inplace

    def compile(self, grammar: str | TaskGrammar) -> Any:
        import llguidance

        return self._matcher(llguidance.LLMatcher.grammar_from_lark(_lark(grammar)))

    def compile_schema(self, schema: Any) -> Any:
        import llguidance

        return self._matcher(llguidance.LLMatcher.grammar_from_json_schema(json.dumps(schema)))

    def accepts(self, compiled: Any, tokens: list[int]) -> bool:
        """The last token is EOS."""
        matcher = compiled.deep_copy()
        return matcher.consume_tokens(tokens[:-1]) and matcher.is_accepting()

    def _matcher(self, grammar: str) -> Any:
        import llguidance

        matcher = llguidance.LLMatcher(self._tokenizer, grammar, log_level=0)
        if matcher.is_error():
            raise ValueError(matcher.get_error())
        return matcher

    def processor(self, rows: Sequence[Any]) -> Processor:
        import llguidance.numpy

        matchers: list[tuple[Any, int]] = []
        bits = llguidance.numpy.allocate_token_bitmask(len(rows), self._tokenizer.vocab_size)

        def process(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            if matchers:
                for (matcher, _), token in zip(matchers, input_ids[:, -1].tolist(), strict=True):
                    if not matcher.is_stopped():
                        matcher.consume_token(token)
            else:
                matchers.extend((matcher.deep_copy(), row) for row, matcher in enumerate(rows))
            llguidance.numpy.fill_next_token_bitmask_par(self._executor, matchers, bits)
            self._apply(scores, torch.from_numpy(bits).to(scores.device))
            return scores

        return process


def _apply_bits(scores: torch.Tensor, bits: torch.Tensor) -> None:
    allowed = np.unpackbits(bits.cpu().numpy().view(np.uint8), axis=1, count=scores.shape[1], bitorder="little")
    scores.masked_fill_(torch.from_numpy(allowed == 0).to(scores.device), -torch.inf)


class Outlines:
    def __init__(self, model: Model, tokenizer: Tokenizer) -> None:
        import outlines
        from outlines.backends.llguidance import LLGuidanceBackend

        self._backend = LLGuidanceBackend(outlines.from_transformers(model, deepcopy(tokenizer)))

    def compile(self, grammar: str | TaskGrammar) -> Any:
        return self._backend.get_cfg_logits_processor(_lark(grammar))

    def processor(self, rows: Sequence[Any]) -> Processor:
        """One of its processors serves one grammar, so each gets its own run of rows."""
        runs = [(compiled, len(list(run))) for compiled, run in groupby(rows)]
        sizes = [size for _, size in runs]
        for compiled, _ in runs:
            compiled.reset()

        def process(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            for (compiled, _), ids, part in zip(runs, input_ids.split(sizes), scores.split(sizes), strict=True):
                if (masked := compiled(ids, part)).data_ptr() != part.data_ptr():
                    part.copy_(masked)
            return scores

        return process


PEERS: dict[str, Callable[[Model, Tokenizer], Peer]] = {
    "outlines": Outlines,
    "xgrammar": XGrammar,
    "llguidance": Llguidance,
}


def installed_peers() -> list[str]:
    return [name for name in PEERS if find_spec(name)]


def require_peer(name: str) -> None:
    if name not in installed_peers():
        raise SettingError(f"{name} is not installed; run pip install '.[{name}]'")

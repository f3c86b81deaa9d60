"""What the front end and the engine both need to know of the served model. Each works it out for itself."""

from functools import cached_property

import numpy as np
from vllm.config import VllmConfig
from vllm.tokenizers import cached_tokenizer_from_config

from exprgen.engine.vocabulary import Vocabulary
from exprgen.errors import ModelError
from exprgen.models.vocabularies import vocabulary_of

_NEVER_IN_UTF8 = frozenset([0xC0, 0xC1, *range(0xF5, 0x100)])


class ServedModel:
    """Nothing is read until a request opts in."""

    def __init__(self, config: VllmConfig) -> None:
        self._config = config.model_config

    @cached_property
    def vocabulary(self) -> Vocabulary:
        """With every token that vLLM stops on as an EOS, and none that the model does not score."""
        tokenizer = cached_tokenizer_from_config(self._config)
        if tokenizer is None:
            raise ModelError("the server has no tokenizer; start it without skip_tokenizer_init")
        more = self._config.try_get_generation_config().get("eos_token_id")
        eos = [
            token for token in dict.fromkeys([tokenizer.eos_token_id, *np.ravel(more).tolist()]) if token is not None
        ]
        whole = vocabulary_of(getattr(tokenizer, "transformers_tokenizer", tokenizer), eos)
        size = self._config.get_vocab_size()
        return whole if len(whole.pieces) <= size else Vocabulary(whole.pieces[:size], whole.eos, whole.special)

    @cached_property
    def spare_tokens(self) -> list[int]:
        """Two that no valid text holds. GPT-2 has no special token to spare, but has bytes that UTF-8 never uses."""
        vocabulary = self.vocabulary
        special = [token for token, piece in enumerate(vocabulary.pieces) if not piece and token not in vocabulary.eos]
        broken = [token for token, piece in enumerate(vocabulary.pieces) if not _NEVER_IN_UTF8.isdisjoint(piece)]
        spare = special[::-1] + broken  # the last special tokens are the least likely to have a meaning
        if len(spare) < 2:
            raise ModelError("the tokenizer needs two special tokens besides EOS, to mark closed and failed texts")
        return spare[:2]

"""The one place that calls `model.generate`, with the guards that every such call needs."""

from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from numbers import Real
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from exprgen.errors import ExprgenError, ModelError, SettingError, one_line, require_count
from exprgen.integrations.running_call import Processor
from exprgen.models.interfaces import Model

_CUTS_SHORT, _DROPS_MASK, _SET_HERE = "can cut the output short", "can bypass the grammar", "is set by exprgen.generate"
_REFUSED = {
    **dict.fromkeys(("max_time", "stop_strings", "stopping_criteria"), _CUTS_SHORT),
    **dict.fromkeys(("custom_generate", "assistant_tokenizer", "penalty_alpha", "dola_layers"), _DROPS_MASK),
    **dict.fromkeys(("constraints", "force_words_ids", "diversity_penalty", "assistant_ensemble_weight"), _DROPS_MASK),
    **dict.fromkeys(("inputs", "input_ids", "inputs_embeds", "attention_mask", "token_healing"), _SET_HERE),
}
_SETTINGS = set(vars(GenerationConfig()))
_DEFAULTS = GenerationConfig._get_default_generation_params()


class ModelCall:
    """Making one refuses any option, given or from the model's own config, that could cut a text or bypass a mask."""

    def __init__(self, model: Model, eos: Sequence[int], options: Mapping[str, Any]) -> None:
        if model.config.is_encoder_decoder:
            raise ModelError("a causal model is needed, not an encoder-decoder")
        self._model, self._eos, self.options = model, list(eos), dict(options)
        self._config = self.options.pop("generation_config", None)
        if not isinstance(self._config, GenerationConfig | None):
            raise SettingError(f"generation_config must be a GenerationConfig, not {type(self._config).__name__}")
        for name in ("num_beams", "num_return_sequences"):
            require_count(name, 1 if self.setting(name) is None else self.setting(name))
        for name in ("temperature", "top_p", "min_p", "repetition_penalty"):
            if not isinstance(value := self.setting(name), Real | None):
                raise SettingError(f"{name} must be a number, not {value!r}")
        if (streamer := self.options.get("streamer")) is not None and not hasattr(streamer, "put"):
            raise SettingError("a streamer needs the methods put and end, as transformers' TextStreamer has")
        self.processors: list[Processor] = list(self.options.pop("logits_processor", None) or ())
        if isinstance(self.options.get("temperature"), int):
            self.options["temperature"] = float(self.options["temperature"])
        if self.options.get("max_length") is not None:
            raise SettingError(f"max_length {_SET_HERE}; give max_new_tokens alone")
        for config in filter(None, (model.generation_config, self._config)):
            settings = vars(config) | self.options
            if settings.get("cache_implementation") == "paged":
                raise SettingError(f"cache_implementation='paged' {_DROPS_MASK}")
            for name, reason in _REFUSED.items():
                if settings.get(name) is not None and (reason == _SET_HERE and name in self.options or settings[name]):
                    raise SettingError(f"{name} {reason}")

    @property
    def device(self) -> torch.device:
        return self._model.device

    @property
    def extra_arguments(self) -> set[str]:
        """The options that are no settings of a `GenerationConfig`, such as a streamer."""
        return {name for name, value in self.options.items() if value is not None} - _SETTINGS

    def setting(self, name: str) -> Any:
        """The value that the call will use: as given, or from the given config, the model's or transformers'."""
        if name in self.options:
            return self.options[name]
        values = (getattr(config, name, None) for config in (self._config, self._model.generation_config))
        return next((value for value in values if value is not None), _DEFAULTS.get(name))

    def changed_settings(self) -> dict[str, Any]:
        """Those that are neither off nor at transformers' default."""
        values = {name: self.setting(name) for name in sorted(_SETTINGS) if not name.startswith("_")}
        return {
            name: value
            for name, value in values.items()
            if value is not None and value is not False and not (np.isscalar(value) and value == _DEFAULTS.get(name))
        }

    def run(
        self, prompts: list[list[int]], max_new_tokens: int, stop: Callable[..., torch.Tensor] | None = None
    ) -> np.ndarray:
        """The whole sequences, with their prompts padded on the left. `stop` is a stopping criterion of our own."""
        arguments = self.options | {
            "max_new_tokens": max_new_tokens,
            "eos_token_id": self._eos,
            "pad_token_id": self._eos[0],
            "return_dict_in_generate": False,
            "logits_processor": self.processors,
            "stopping_criteria": [stop] if stop else None,
        }
        inputs = left_padded(prompts, self._eos[0], self._model.device)
        try:
            if self._config is not None:  # generate() wants its settings all in the config, or all as arguments
                config = deepcopy(self._config)
                # In a config, None stands for the model's default. Only as an argument does it turn an option off.
                turned_off = {name: value for name, value in arguments.items() if value is None}
                arguments = config.update(**arguments) | turned_off | {"generation_config": config}
            return self._model.generate(**arguments | inputs).cpu().numpy()
        except ExprgenError:
            raise
        except ValueError as error:
            raise SettingError(f"generate() refuses these options: {one_line(error)}") from error

    def new_tokens(
        self, prompts: list[list[int]], max_new_tokens: int, stop: Callable[..., torch.Tensor] | None = None
    ) -> list[list[int]]:
        """Runs the call, and gives what follows each prompt: up to its first EOS, without the padding after that."""
        rows = self.run(prompts, max_new_tokens, stop)[:, max(map(len, prompts)) :].tolist()
        return [row[: next((at + 1 for at, token in enumerate(row) if token in self._eos), len(row))] for row in rows]


def left_padded(rows: list[list[int]], pad: int, device: torch.device) -> dict[str, torch.Tensor]:
    """Inputs for generate(), made here so that the user's tokenizer keeps its own padding settings."""
    width = max(map(len, rows))
    return {
        "input_ids": torch.tensor([[pad] * (width - len(row)) + row for row in rows], device=device),
        "attention_mask": torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in rows], device=device),
    }

"""A model's own modules, run over any set of tree nodes with our attention and our linear layers.

The modules are shallow copies, so the user's model is never changed.
"""

from collections import OrderedDict
from copy import copy, deepcopy
from functools import cached_property
from typing import Any

import torch
from transformers import AttentionInterface, PreTrainedConfig
from transformers.activations import NewGELUActivation
from transformers.pytorch_utils import Conv1D

from exprgen.models.interfaces import Model
from exprgen.sampling.forward.attention import TreeAttention
from exprgen.sampling.forward.eligibility import unwrapped
from exprgen.sampling.forward.gpt2 import Gpt2Layers
from exprgen.sampling.forward.int8 import Int8Linear
from exprgen.sampling.forward.kernels import Heads, soft_capped
from exprgen.sampling.forward.linear import Linear, packs
from exprgen.sampling.forward.projections import Projection, SharedProjection, weight_and_bias
from exprgen.sampling.forward.step import Step

_ATTENTION = "exprgen_tree"
_SAME_INPUT = ("q_proj", "k_proj", "v_proj"), ("gate_proj", "up_proj")


class Network:
    @torch.no_grad()
    def __init__(self, model: Model, dtype: torch.dtype) -> None:
        model = unwrapped(model)
        config = model.config.get_text_config()
        self.dtype = torch.float32 if dtype == torch.int8 else dtype  # of the activations
        self.device, self.layers = model.device, config.num_hidden_layers
        self.heads = Heads(
            config.num_attention_heads,
            getattr(config, "num_key_value_heads", None) or config.num_attention_heads,
            getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads,
        )
        self.windows = {None, getattr(config, "sliding_window", None)}
        self.projections: list[Projection] = []
        self._product_dtype, self._packs = dtype, packs(model, dtype)
        self._config = deepcopy(config)
        self._config._attn_implementation = _ATTENTION

        body = model.get_decoder()
        self._words = body.get_input_embeddings().weight  # too large to copy; its rows are converted when read
        self._body = self._stand_in(body, self.dtype)
        for name, module in body.named_children():
            if type(module).__name__.endswith("Norm"):  # the last one; the logits magnify its rounding
                self._body._modules[name] = _InFloat32(self._stand_in(module, torch.float32))
        self._gpt2 = Gpt2Layers(self._body) if config.model_type == "gpt2" else None
        if self._gpt2 is None:
            _call_directly(self._body)
        self._embed = self._stand_in(body.get_input_embeddings(), self.dtype)
        self._head, self._head_bias = weight_and_bias(model.get_output_embeddings())
        self._logit_cap = getattr(model.config, "final_logit_softcapping", None)
        self.vocabulary_size = len(self._head)
        self.head_samples: torch.Tensor | None = None  # the inputs that calibrate an int8 head

    def hidden(self, step: Step, attend: TreeAttention) -> torch.Tensor:
        """[wanted, width], in float32."""
        words = self._embed(step.tokens).to(self.dtype)
        if self._gpt2:
            return self._gpt2(words, step, attend)
        outputs = self._body(
            inputs_embeds=words[None],
            position_ids=step.positions[None].long(),
            use_cache=False,
            return_dict=True,
            tree_attention=attend,
        )
        return outputs.last_hidden_state[0, step.wanted]

    def logits(self, hidden: torch.Tensor, tokens: torch.Tensor | None) -> torch.Tensor:
        """For the given tokens, or for all. In float32: near -100, where GPT-2's lie, bfloat16 has steps of 0.5."""
        if tokens is None:
            logits = self._whole_head(hidden)
        else:
            logits = (self._head[tokens].float() @ hidden.T).T
            if self._head_bias is not None:
                logits = logits + self._head_bias[tokens]
        return soft_capped(logits, self._logit_cap)

    @cached_property
    def _whole_head(self) -> Linear | Int8Linear:
        """Packed on first use, because narrow masks never need it."""
        if self.head_samples is not None:
            return Int8Linear(self._head, self._head_bias, self.head_samples)
        return Linear(self._head, self._head_bias, torch.float32, self._packs)

    def _stand_in(self, module: Any, dtype: torch.dtype) -> torch.nn.Module:
        if isinstance(module, torch.nn.Linear | Conv1D) or hasattr(module, "lora_A"):
            return self._projection([module])
        if isinstance(module, NewGELUActivation):
            # transformers spells it out in eight operations. The exact GELU is faster still, and differs by far less
            # than int8 rounds.
            return _GeluInPlace("none" if self._product_dtype == torch.int8 else "tanh")
        if isinstance(module, torch.nn.Dropout):
            return torch.nn.Identity()
        twin = copy(module)
        twin.training, twin._forward_hooks, twin._forward_pre_hooks = False, OrderedDict(), OrderedDict()
        twin._buffers = dict(module._buffers)
        twin._parameters = {
            name: weight if weight is None or weight is self._words else weight.detach().to(dtype)
            for name, weight in module._parameters.items()
        }
        if isinstance(vars(module).get("config"), PreTrainedConfig):
            twin.config = self._config
        children, shared = module._modules, dict[str, torch.nn.Module]()
        for names in _SAME_INPUT:
            if self._packs and all(name in children for name in names):  # one large product beats several small ones
                parts = SharedProjection.parts(self._projection([children[name] for name in names]))
                shared.update(zip(names, parts, strict=True))
        twin._modules = {name: shared.get(name) or self._stand_in(child, dtype) for name, child in children.items()}
        return twin

    def _projection(self, layers: list[torch.nn.Module]) -> Projection:
        self.projections.append(Projection(layers, self._product_dtype, self._packs))
        return self.projections[-1]


class _GeluInPlace(torch.nn.GELU):
    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return torch.ops.aten.gelu_.default(inputs, approximate=self.approximate)


class _InFloat32(torch.nn.Module):
    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.module(inputs.float())


def _call_directly(body: torch.nn.Module) -> None:
    """Within the layers, skips what torch does to find a submodule and to run its hooks, which these have none of."""
    for layers in body.children():
        if isinstance(layers, torch.nn.ModuleList):
            for module in layers.modules():
                if module is not layers:
                    vars(module).update(module._parameters)
                    vars(module).update((name, child.forward) for name, child in module.named_children())


def _attend(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attention_mask: None,
    *,
    tree_attention: TreeAttention,
    scaling: float,
    sliding_window: int | None = None,
    softcap: float | None = None,
    **_: object,
) -> tuple[torch.Tensor, None]:
    """transformers calls this with a batch of one row, after the rotary positions."""
    mixed = tree_attention(module.layer_idx, query[0], torch.cat([key, value]), scaling, sliding_window, softcap)
    return mixed[None], None


AttentionInterface.register(_ATTENTION, _attend)

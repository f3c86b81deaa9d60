"""A GPT-2 or Llama model with a byte-level BPE tokenizer, as a Q8_0 file for llama.cpp."""

import json
from pathlib import Path
from typing import Any

import torch

from exprgen.errors import ModelError
from exprgen.models.interfaces import Model, Tokenizer


def write_gguf(model: Model, tokenizer: Tokenizer, path: Path) -> None:
    import gguf

    config, state = model.config, model.state_dict()
    bpe = json.loads(tokenizer.backend_tokenizer.to_str())
    if config.model_type not in _ARCHITECTURES or bpe["decoder"]["type"] != "ByteLevel":
        raise ModelError("for llama.cpp, the model must be a GPT-2 or a Llama with a byte-level BPE tokenizer")
    writer = gguf.GGUFWriter(path, config.model_type)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")  # not used, since prompts are sent as ids
    writer.add_token_list(tokenizer.convert_ids_to_tokens(list(range(len(tokenizer)))))
    special = {index for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    writer.add_token_types(
        [gguf.TokenType["CONTROL" if index in special else "NORMAL"] for index in range(len(tokenizer))]
    )
    writer.add_token_merges([" ".join(pair) for pair in bpe["model"]["merges"]])
    writer.add_bos_token_id(tokenizer.eos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    if config.tie_word_embeddings:
        del state["lm_head.weight"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[config.model_type.upper()], config.num_hidden_layers)
    for old, tensor in _ARCHITECTURES[config.model_type](writer, config, state).items():
        name, values = names.get_name(old, (".weight", ".bias")), tensor.float().cpu().contiguous().numpy()
        precision = gguf.GGMLQuantizationType["Q8_0" if values.ndim == 2 and "position" not in name else "F32"]
        writer.add_tensor(name, gguf.quantize(values, precision), raw_dtype=precision)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _gpt2(writer: Any, config: Any, state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    writer.add_feed_forward_length(4 * config.n_embd)
    writer.add_layer_norm_eps(config.layer_norm_epsilon)
    return {name: tensor.t() if ".h." in name else tensor for name, tensor in state.items()}


def _llama(writer: Any, config: Any, state: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    if config.rope_parameters["rope_type"] != "default":
        raise ModelError("for llama.cpp, the model must have unscaled rotary positions")
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])

    def paired(tensor: torch.Tensor) -> torch.Tensor:
        """transformers rotates a head's first half against its second; llama.cpp rotates neighbours."""
        return tensor.unflatten(0, (-1, 2, config.head_dim // 2)).transpose(1, 2).flatten(0, 2)

    return {name: paired(tensor) if "q_proj" in name or "k_proj" in name else tensor for name, tensor in state.items()}


_ARCHITECTURES = {"gpt2": _gpt2, "llama": _llama}

"""Where a model's texts must end: its context length and its EOS ids."""

from exprgen.errors import BudgetError
from exprgen.models.interfaces import Model, Tokenizer


def context_length(model: Model) -> int:
    return getattr(model.config, "max_position_embeddings", None) or 2**31


def check_context(model: Model, prompt_length: int, max_new_tokens: int) -> None:
    if prompt_length + max_new_tokens > context_length(model):
        raise BudgetError(
            f"a prompt of {prompt_length} tokens and a budget of {max_new_tokens} "
            f"pass the model's context of {context_length(model)}"
        )


def eos_ids(model: Model, tokenizer: Tokenizer) -> list[int]:
    """Every id that ends a generation: the tokenizer's first, then the model's others."""
    declared = model.generation_config.eos_token_id
    ids = [tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
    return [token for token in dict.fromkeys(ids) if token is not None and token < len(tokenizer)]

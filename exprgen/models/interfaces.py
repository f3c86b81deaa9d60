"""What exprgen means by a model and by a tokenizer. Naming them here loads neither transformers nor peft."""

from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from peft import PeftModel
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

Model: TypeAlias = "PreTrainedModel | PeftModel"  # a causal language model
Tokenizer: TypeAlias = "PreTrainedTokenizerBase"

"""What exprgen means by a model and by a tokenizer. Naming them here loads neither transformers nor peft."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from peft import PeftModel
    from transformers import PreTrainedModel, PreTrainedTokenizerBase

type Model = "PreTrainedModel | PeftModel"  # a causal language model
type Tokenizer = "PreTrainedTokenizerBase"

"""The engine inside transformers: the logits processor, and `exprgen.generate`."""

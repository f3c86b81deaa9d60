"""Rows to batches to a LoRA adapter."""

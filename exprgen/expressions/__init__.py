"""Expression trees, tasks, notations and envelopes. Nothing here imports torch."""

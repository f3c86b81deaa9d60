"""Where expressions meet the engine: tasks, their limits, grammars and samples. No torch."""

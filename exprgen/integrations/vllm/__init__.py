"""The vLLM plug-in. vLLM finds it through the entry points in pyproject.toml."""

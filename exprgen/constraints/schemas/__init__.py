"""JSON Schema. Keywords become sets of values (`keywords.py`), and those become rules (`syntax.py`)."""

"""Expressions: their operators, parsing, evaluation and export. No torch."""

"""The parser for rules over terms. It keeps every reading, so it takes any context-free grammar."""

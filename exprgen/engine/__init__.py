"""A Lark grammar and a vocabulary to a token automaton. Nothing here knows mathematics or any one model."""

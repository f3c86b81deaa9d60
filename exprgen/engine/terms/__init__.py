"""Regular sets of texts, whose derivatives are the states of the lexer."""

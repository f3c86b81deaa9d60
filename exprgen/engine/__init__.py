"""A grammar and a vocabulary become a token automaton. No torch, no Lark, no mathematics: see docs/engine.md."""

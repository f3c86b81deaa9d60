"""The decoding loop. It knows automata, not expressions."""

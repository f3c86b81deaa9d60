"""The parser that agrees exactly with Lark's LALR parser and contextual lexer."""

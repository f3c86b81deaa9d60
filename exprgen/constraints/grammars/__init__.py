"""Context-free grammars, in the notations of Lark and of llama.cpp."""

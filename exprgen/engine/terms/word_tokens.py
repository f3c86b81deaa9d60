"""Tokenizes listed words straight down a trie of tokens. Through the lexer, each of their bytes would make a state."""

import math
from collections.abc import Iterator

from exprgen.engine.lexer import LexerState
from exprgen.engine.terms.words import Words
from exprgen.engine.vocabulary import WHOLE, Suffixes, Trie


def tokens_by_state(words: Words, trie: Trie) -> dict[LexerState, list[int]]:
    """The tokens that end within some word, by the state that they leave."""
    found: dict[LexerState, list[int]] = {}
    pending = [(trie, words)]
    for node, state in pending:
        few = len(state.texts) < len(node.children)
        for byte in {text[state.depth] for text in state.texts[state.whole :]} if few else node.children:
            if (child := node.children.get(byte)) and (target := state.after(byte)):
                if child.tokens:
                    found.setdefault(target, []).extend(child.tokens)
                if child.suffixes and isinstance(target, Words):
                    pending.append((child, target))
    return found


def ways_to_spell(word: bytes, first: Trie, later: Trie) -> Iterator[tuple[Suffixes, float]]:
    """What may be left of the word's last token, and how many tokens follow the one that is in `first`."""
    fewest = [0.0] + [math.inf] * len(word)  # tokens, up to each place in the word
    for start, before in enumerate(fewest):
        if start == len(word) or before == math.inf:
            continue
        node = later if start else first
        for end, byte in enumerate(word[start:], start + 1):
            if (child := node.children.get(byte)) is None:
                break
            node = child
            if node.tokens and before + 1 < fewest[end]:
                fewest[end] = before + 1
        else:
            if node.suffixes:
                yield node.suffixes, before
    if fewest[-1] < math.inf:
        yield WHOLE, fewest[-1] - 1

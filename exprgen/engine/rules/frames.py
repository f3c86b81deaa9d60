"""The rule parser's stacks. Readings that have the same top share one frame, so their number stays polynomial."""

from collections.abc import Iterable
from functools import lru_cache

from exprgen.engine.lexer import LexerState
from exprgen.engine.rules.costs import Costs
from exprgen.engine.rules.rule import Fresh, Rule, Symbols
from exprgen.engine.terms.term import Term
from exprgen.engine.terms.words import avoiding, words

# The texts of the `Fresh` terminals so far in a scope. None where one of them lies inside the token being tried.
Taken = frozenset[bytes] | None
NONE_TAKEN: Taken = frozenset()


class Frame:
    """The symbols that are still to write, and then any one of the frames below. It never changes."""

    __slots__ = ("below", "cost", "starts", "symbols", "taken")

    def __init__(self, symbols: Symbols, below: tuple[Frame, ...], taken: Taken, cost: float) -> None:
        self.symbols, self.below, self.taken = symbols, below, taken
        self.cost = cost  # in bytes, down to the bottom
        self.starts: list[tuple[Frame, Term | Fresh]] | None = None


class Frames:
    """Until `clear`, equal frames are the same object."""

    def __init__(self, costs: Costs) -> None:
        self.costs = costs
        self._frames: dict[tuple, Frame] = {}
        self.bottom = Frame((), (), NONE_TAKEN, 0)

    def __len__(self) -> int:
        return len(self._frames)

    def push(self, symbols: Symbols, below: tuple[Frame, ...], taken: Taken = NONE_TAKEN) -> Frame:
        if not symbols and len(below) == 1:
            return below[0]
        key = (symbols, below, taken)
        frame = self._frames.get(key)
        if frame is None:
            rest = below[0].cost if len(below) == 1 else min([each.cost for each in below])
            frame = self._frames[key] = Frame(symbols, below, taken, self.costs.in_bytes(symbols) + rest)
        return frame

    def after_fresh(self, frame: Frame, text: bytes | None) -> Frame:
        """A `Fresh` terminal is never the last of its option, so the frame after it is still in its scope."""
        return self.push(
            frame.symbols, frame.below, None if text is None or frame.taken is None else frame.taken | {text}
        )

    def starts(self, origin: Frame) -> list[tuple[Frame, Term | Fresh]]:
        """Each terminal that can come next, with the frame that follows it."""
        if origin.starts is not None:
            return origin.starts
        starts: list[tuple[Frame, Term | Fresh]] = []
        pending, seen = [origin], set()
        while pending:
            frame = pending.pop()
            if frame in seen:
                continue
            seen.add(frame)
            if not frame.symbols:
                pending += self.joined(frame.below)
                continue
            symbol, following = frame.symbols[0], self.push(frame.symbols[1:], frame.below, frame.taken)
            if not isinstance(symbol, Rule):
                starts.append((following, symbol))
                if isinstance(symbol, Term) and symbol.whole:
                    pending.append(following)
                continue
            below, taken = (following,), frame.taken if symbol.shares_scope else NONE_TAKEN
            for option in self.costs.live_options(symbol):
                if option and isinstance(first := option[0], Term) and not first.whole:  # spares a frame
                    starts.append((self.push(option[1:], below, taken), first))
                else:
                    pending.append(self.push(option, below, taken))
        origin.starts = starts
        return starts

    def joined(self, frames: Iterable[Frame]) -> list[Frame]:
        """The same readings, with one frame for each top."""
        by_top: dict[tuple[Symbols, Taken], list[Frame]] = {}
        for frame in frames:
            by_top.setdefault((frame.symbols, frame.taken), []).append(frame)
        return [alike[0] if len(alike) == 1 else self._one_for(alike) for alike in by_top.values()]

    def clear(self, costs: Costs) -> None:
        for frame in self._frames.values():
            frame.starts = None
        self.costs, self._frames = costs, {}

    def _one_for(self, alike: list[Frame]) -> Frame:
        below = {each for frame in alike for each in frame.below or [self.bottom]}
        return self.push(alike[0].symbols, tuple(sorted(below, key=id)), alike[0].taken)


@lru_cache(maxsize=1024)
def first_state(symbol: Fresh, taken: Taken) -> LexerState:
    return avoiding(symbol.term, words([*symbol.reserved, *(taken or ())]))

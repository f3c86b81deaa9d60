"""The operators of regexes, with intersection and complement. Each function simplifies what it builds.

That is what keeps the number of derivatives finite: `a|a|b` and `b|a` must be the same term.
"""

import math
from collections.abc import Iterable

from exprgen.engine.characters import EVERY_CHARACTER, Ranges
from exprgen.engine.terms.term import (
    ANYTHING,
    EDGE,
    EMPTY,
    NO_SETS,
    NOTHING,
    PLAIN,
    CharacterSet,
    Term,
    character_set,
    shared,
)


def one_of(ranges: Ranges) -> Term:
    """One character. The ranges are sorted and do not touch."""
    return shared(_OneOf, character_set(ranges)) if ranges else NOTHING


def literal(text: str) -> Term:
    return sequence(*(one_of(((ord(character), ord(character) + 1),)) for character in text))


def sequence(*parts: Term) -> Term:
    term = EMPTY
    for part in reversed(parts):
        term = _then(part, term)
    return term


def either(options: Iterable[Term]) -> Term:
    members = {each for option in options for each in (option.members if isinstance(option, _Either) else [option])}
    members.discard(NOTHING)
    if ANYTHING in members:
        return ANYTHING
    if len(members) > 1:
        members = _counts_joined(members)
    return shared(_Either, frozenset(members)) if len(members) > 1 else members.pop() if members else NOTHING


def all_of(terms: Iterable[Term]) -> Term:
    members = {each for term in terms for each in (term.members if isinstance(term, _AllOf) else [term])}
    members.discard(ANYTHING)
    if len(members) > 1:
        clash = NOTHING in members or any(isinstance(each, _Not) and each.inner in members for each in members)
        return NOTHING if clash else shared(_AllOf, frozenset(members))
    return members.pop() if members else ANYTHING


def other_than(term: Term) -> Term:
    if isinstance(term, _Not):
        return term.inner
    return ANYTHING if term is NOTHING else NOTHING if term is ANYTHING else shared(_Not, term)


def repeat(body: Term, fewest: int = 0, most: float = math.inf) -> Term:
    if most < fewest:
        return NOTHING
    if most == 0 or body is EMPTY:
        return EMPTY
    if body is NOTHING:
        return NOTHING if fewest else EMPTY
    if fewest == most == 1:
        return body
    if fewest == 0 and most == math.inf and isinstance(body, _OneOf) and body.members.ranges == EVERY_CHARACTER:
        return ANYTHING
    always_empty = isinstance(body, _Repeat) and body.fewest == 0
    return shared(_Repeat, body, 0 if always_empty else fewest, most)


def optional(body: Term) -> Term:
    return either([body, EMPTY])


def sized(inner: Term, fewest: int, most: float) -> Term:
    """The texts of `inner` with so many characters."""
    return all_of([inner, repeat(one_of(EVERY_CHARACTER), fewest, most)]) if inner.least <= most else NOTHING


def ahead(rest: Term) -> Term:
    """Matches no characters, where all the rest of the text is in `rest`."""
    return EMPTY if rest is ANYTHING else NOTHING if rest is NOTHING else shared(_Ahead, rest)


def behind(ranges: Ranges, wanted: bool) -> Term:
    """Matches no characters, after one that is in the ranges or, if that is not wanted, anywhere else."""
    return shared(_Behind, character_set(ranges), wanted)


def with_previous(term: Term, previous: int = EDGE) -> Term:
    """A term that can stand alone, since it knows the character that its lookbehinds see."""
    if not term.behind:
        return term
    # One character stands for all that no lookbehind tells apart from it.
    starts = [EDGE, *(point for each in term.behind for span in each.ranges[:1] for point in span), 0, previous]
    alike = (other for other in starts if all((other in each) == (previous in each) for each in term.behind))
    return shared(_WithPrevious, term, next(alike))


def _then(head: Term, tail: Term) -> Term:
    if head is NOTHING or tail is NOTHING:
        return NOTHING
    if tail is EMPTY:
        return head
    heads = []
    while isinstance(head, _Sequence):
        heads.append(head.head)
        head = head.tail
    for part in (head, *reversed(heads)):
        following, rest = (tail.head, tail.tail) if isinstance(tail, _Sequence) else (tail, EMPTY)
        # Beside any text at all, the rounds that a repeat need not make change nothing.
        if following is ANYTHING and isinstance(part, _Repeat) and part.most > part.fewest:
            tail = _then(repeat(part.body, part.fewest, part.fewest), tail)
        elif part is ANYTHING and isinstance(following, _Repeat) and following.most > following.fewest:
            tail = sequence(part, repeat(following.body, following.fewest, following.fewest), rest)
        elif isinstance(part, _Ahead) and isinstance(following, _Ahead):
            tail = _then(ahead(all_of([part.rest, following.rest])), rest)
        elif part is not EMPTY and tail is not NOTHING and not (part is ANYTHING and following is ANYTHING):
            tail = part if tail is EMPTY else shared(_Sequence, part, tail)
    return tail


def _counts_joined(members: set[Term]) -> set[Term]:
    """`x{2,4}y|x{3,5}y` is `x{2,5}y`. Else a repeat that can begin in many places has a state for each subset."""
    alike: dict[tuple[Term, Term], list[tuple[int, float, Term]]] = {}
    for member in members:
        head, tail = (member.head, member.tail) if isinstance(member, _Sequence) else (member, EMPTY)
        if isinstance(head, _Repeat):
            alike.setdefault((head.body, tail), []).append((head.fewest, head.most, member))
    for (body, tail), repeats in alike.items():
        if len(repeats) > 1:
            members.difference_update(member for _, _, member in repeats)
            counts: list[tuple[int, float]] = []
            for fewest, most in sorted(each[:2] for each in repeats):
                if counts and fewest <= counts[-1][1] + 1:
                    counts[-1] = counts[-1][0], max(counts[-1][1], most)
                else:
                    counts.append((fewest, most))
            members.update(_then(repeat(body, *count), tail) for count in counts)
    return members


def _behind_all(terms: Iterable[Term]) -> frozenset[CharacterSet]:
    return NO_SETS.union(*[term.behind for term in terms if term.behind]) or NO_SETS


class _OneOf(Term):
    __slots__ = ("members",)

    def __init__(self, members: CharacterSet) -> None:
        super().__init__(False, 1)
        self.members = members

    def first_sets(self) -> frozenset[CharacterSet]:
        return frozenset([self.members])

    def step(self, character: int, previous: int = EDGE) -> Term:
        return EMPTY if character in self.members else NOTHING


class _Sequence(Term):
    """The head is never a sequence. The tail may be thousands long, so it is walked without recursion."""

    __slots__ = ("head", "tail")

    def __init__(self, head: Term, tail: Term) -> None:
        super().__init__(head.whole and tail.whole, head.least + tail.least, _behind_all([head, tail]))
        self.head, self.tail = head, tail

    def _front(self) -> list[tuple[Term, Term]]:
        """Each part that the first character can reach, with the parts after it."""
        parts = []
        rest: Term = self
        while isinstance(rest, _Sequence):
            parts.append((rest.head, rest.tail))
            if rest.head.least:
                return parts
            rest = rest.tail
        return [*parts, (rest, EMPTY)]

    def first_sets(self) -> frozenset[CharacterSet]:
        return NO_SETS.union(*[part.first_sets() for part, _ in self._front()])

    def step(self, character: int, previous: int = EDGE) -> Term:
        if self.head.least:
            return _then(self.head.step(character, previous), self.tail)
        options, demand = [], EMPTY
        for part, rest in self._front():
            options.append(_then(demand, _then(part.step(character, previous), rest)))
            demand = _then(demand, part.skipped(character, previous))
            if demand is NOTHING:
                break
        return either(options)

    def skipped(self, character: int, previous: int) -> Term:
        return NOTHING if self.least else sequence(*[part.skipped(character, previous) for part, _ in self._front()])

    def ends(self, previous: int) -> bool:
        return all(part.ends(previous) for part, _ in self._front())

    def loosened(self, horizon: float) -> Term:
        front = self._front()
        parts = [part.loosened(horizon) for part, _ in front]
        return self if parts == [part for part, _ in front] else sequence(*parts, front[-1][1])

    def after_plain(self) -> Term:
        return _then(self.head.after_plain(), self.tail)


class _Either(Term):
    __slots__ = ("members",)

    def __init__(self, members: frozenset[Term]) -> None:
        whole, least = any([each.whole for each in members]), min([each.least for each in members])  # noqa: C419
        super().__init__(whole, least, _behind_all(members))
        self.members = members

    def first_sets(self) -> frozenset[CharacterSet]:
        return NO_SETS.union(*[each.first_sets() for each in self.members])

    def step(self, character: int, previous: int = EDGE) -> Term:
        return either([each.step(character, previous) for each in self.members])

    def skipped(self, character: int, previous: int) -> Term:
        demands = [each.skipped(character, previous) for each in self.members]
        rests = [demand.rest if isinstance(demand, _Ahead) else NOTHING for demand in demands]
        return EMPTY if EMPTY in demands else ahead(either(rests))

    def ends(self, previous: int) -> bool:
        return any(each.ends(previous) for each in self.members)

    def loosened(self, horizon: float) -> Term:
        return either([each.loosened(horizon) for each in self.members])

    def after_plain(self) -> Term:
        return either([each.after_plain() for each in self.members])


class _AllOf(Term):
    """A lookahead within it sees no further than the text that it matches. The same goes for `_Not`."""

    __slots__ = ("members",)

    def __init__(self, members: frozenset[Term]) -> None:
        whole, least = all([each.whole for each in members]), max([each.least for each in members])  # noqa: C419
        super().__init__(whole, least, _behind_all(members))
        self.members = members

    def first_sets(self) -> frozenset[CharacterSet]:
        return NO_SETS.union(*[each.first_sets() for each in self.members])

    def step(self, character: int, previous: int = EDGE) -> Term:
        return all_of([each.step(character, previous) for each in self.members])

    def ends(self, previous: int) -> bool:
        return all(each.ends(previous) for each in self.members)

    def loosened(self, horizon: float) -> Term:
        return all_of([each.loosened(horizon) for each in self.members])

    def after_plain(self) -> Term:
        return all_of([each.after_plain() for each in self.members])


class _Not(Term):
    __slots__ = ("inner",)

    def __init__(self, inner: Term) -> None:
        super().__init__(not inner.whole, 0, inner.behind)
        self.inner = inner

    def first_sets(self) -> frozenset[CharacterSet]:
        return self.inner.first_sets()

    def step(self, character: int, previous: int = EDGE) -> Term:
        return other_than(self.inner.step(character, previous))

    def ends(self, previous: int) -> bool:
        return not self.inner.ends(previous)


class _Repeat(Term):
    __slots__ = ("body", "fewest", "most")

    def __init__(self, body: Term, fewest: int, most: float) -> None:
        super().__init__(fewest == 0 or body.whole, fewest * body.least, body.behind)
        self.body, self.fewest, self.most = body, fewest, most

    def first_sets(self) -> frozenset[CharacterSet]:
        return self.body.first_sets()

    def step(self, character: int, previous: int = EDGE) -> Term:
        begun = self.body.step(character, previous)
        if begun is NOTHING:
            return NOTHING
        onward = _then(begun, repeat(self.body, max(0, self.fewest - 1), self.most - 1))
        if self.fewest < 2 or (demand := self.body.skipped(character, previous)) is NOTHING:
            return onward
        # Rounds that match nothing may come first, as many as are lacking.
        return either([onward, sequence(demand, begun, repeat(self.body, 0, self.most - 2))])

    def skipped(self, character: int, previous: int) -> Term:
        return self.body.skipped(character, previous) if self.fewest else EMPTY

    def ends(self, previous: int) -> bool:
        return self.fewest == 0 or self.body.ends(previous)

    def loosened(self, horizon: float) -> Term:
        return repeat(self.body, self.fewest) if horizon <= self.most < math.inf else self

    def after_plain(self) -> Term:
        takes_all = isinstance(self.body, _OneOf) and not PLAIN.ascii & ~self.body.members.ascii
        return self if takes_all and self.most == math.inf else NOTHING


class _Ahead(Term):
    __slots__ = ("rest",)

    def __init__(self, rest: Term) -> None:
        super().__init__(rest.whole, 0, rest.behind)
        self.rest = rest

    def first_sets(self) -> frozenset[CharacterSet]:
        return self.rest.first_sets()

    def skipped(self, character: int, previous: int) -> Term:
        return ahead(self.rest.step(character, previous))

    def ends(self, previous: int) -> bool:
        return self.rest.ends(previous)


class _Behind(Term):
    __slots__ = ("members", "wanted")

    def __init__(self, members: CharacterSet, wanted: bool) -> None:
        super().__init__(False, 0, frozenset([members]))
        self.members, self.wanted = members, wanted

    def skipped(self, character: int, previous: int) -> Term:
        return EMPTY if self.ends(previous) else NOTHING

    def ends(self, previous: int) -> bool:
        return (previous in self.members) == self.wanted


class _WithPrevious(Term):
    __slots__ = ("inner", "previous")

    def __init__(self, inner: Term, previous: int) -> None:
        super().__init__(inner.ends(previous), inner.least)
        self.inner, self.previous = inner, previous

    def first_sets(self) -> frozenset[CharacterSet]:
        return self.inner.first_sets() | self.inner.behind

    def step(self, character: int, previous: int = EDGE) -> Term:
        return with_previous(self.inner.step(character, self.previous), character)

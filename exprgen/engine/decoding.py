"""The rows of one decoding call, kept as a tree of the prefixes that the processor has seen."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from exprgen.engine.guide import NO_BUDGET, AnyGuide, Mask
from exprgen.errors import SettingError

UNKNOWN_TOKEN = -1


@dataclass(eq=False, slots=True)
class Prefix:
    """The tokens that a row has after its prompt."""

    guide: AnyGuide
    state: object  # the guide's
    length: int = 0
    finished: bool = False  # it holds an EOS
    children: dict[int, Prefix] = field(default_factory=dict)
    preferred: int | None = None  # where a limit had a say: the token that the model would have taken

    @property
    def alive(self) -> bool:
        return self.guide.alive(self.state)

    @property
    def grammar_mask(self) -> Mask:
        return self.guide.allowed(self.state, NO_BUDGET)

    @property
    def is_whole(self) -> bool:
        return self.alive and self.guide.vocabulary.eos[0] in self.grammar_mask

    def after(self, token: int) -> Prefix:
        child = self.children.get(token)
        if child is None:
            finished = self.finished or token in self.guide.vocabulary.eos
            child = Prefix(self.guide, self.guide.advance(self.state, token), self.length + 1, finished)
            self.children[token] = child
        return child


class Decoding:
    """The batch falls into `groups` equal runs of rows. Within one, rows may swap places and fork, as beams do."""

    def __init__(self, guides: Sequence[AnyGuide], budget: int | None, prompts: np.ndarray, groups: int) -> None:
        if groups % len(guides) or len(prompts) % groups:
            raise SettingError(f"{len(guides)} grammars do not divide a batch of {len(prompts)} rows")
        self.budget, self.prompt_length, self.groups = budget, prompts.shape[1], groups
        self.disturbed_beams: set[int] = set()  # the groups in whose beam search a limit may have had a say
        self._guides = guides
        self._roots: dict[tuple[int, bytes], Prefix] = {}
        self._prompts: set[bytes] = set()
        self.rows, self.prefixes = prompts.copy(), self.locate(prompts)

    def locate(self, rows: np.ndarray) -> list[Prefix]:
        """The prefix of each row; none at all unless every row starts with a prompt of this call."""
        if rows.shape[1] == self.prompt_length:
            self._prompts.update(row.tobytes() for row in rows)
        elif prefixes := self.one_step_on(rows):
            return prefixes
        prefixes = self._roots_of(rows)
        for tokens in rows[:, self.prompt_length :].T.tolist():
            prefixes = list(map(Prefix.after, prefixes, tokens))
        return prefixes

    def one_step_on(self, rows: np.ndarray) -> list[Prefix]:
        """The usual case of `locate`: the last rows, each with one more token."""
        if len(rows) != len(self.rows) or rows[:, :-1].tobytes() != self.rows.tobytes():
            return []
        return list(map(Prefix.after, self.prefixes, rows[:, -1].tolist()))

    def move_to(self, rows: np.ndarray, prefixes: list[Prefix]) -> None:
        self.rows, self.prefixes = rows.copy(), prefixes

    def masks(self) -> list[Mask]:
        if self.budget is None:
            return [prefix.grammar_mask for prefix in self.prefixes]
        return [prefix.guide.allowed(prefix.state, self.budget - prefix.length) for prefix in self.prefixes]

    def group_of(self, row: int, count: int) -> int:
        return row * self.groups // count

    def leads_to(self, rows: np.ndarray) -> bool:
        """Whether `rows` are the last ones plus a token, or plus any number if decoding cannot have ended there."""
        width = self.rows.shape[1]
        if not np.array_equal(rows[:, :width], self.rows) and not (
            {row.tobytes() for row in rows[:, :width]} <= {row.tobytes() for row in self.rows}
        ):
            return False
        return rows.shape[1] == width + 1 or any(prefix.alive and not prefix.is_whole for prefix in self.prefixes)

    def paths(self, sequences: np.ndarray) -> list[list[tuple[Prefix, int]]]:
        """Each token of each returned sequence up to its EOS, with the prefix before it. Empty for another call's."""
        paths = []
        for prefix, tokens in zip(self._roots_of(sequences), sequences[:, self.prompt_length :].tolist(), strict=False):
            path = []
            for token in tokens:
                if not prefix.finished:
                    path.append((prefix, token))
                    prefix = prefix.after(token)
            paths.append(path)
        return paths

    def closed(self, sequences: np.ndarray) -> list[bool]:
        return [
            not is_complete(path)
            or self.group_of(row, len(sequences)) in self.disturbed_beams
            or any(prefix.preferred not in (None, token) for prefix, token in path)
            for row, path in enumerate(self.paths(sequences))
        ]

    def _roots_of(self, rows: np.ndarray) -> list[Prefix]:
        prompts = [row.tobytes() for row in rows[:, : self.prompt_length]]
        if len(rows) % len(self._guides) or not self._prompts.issuperset(prompts):
            return []
        roots = []
        for row, prompt in enumerate(prompts):
            guide = self._guides[row * len(self._guides) // len(rows)]
            roots.append(self._roots.setdefault((self.group_of(row, len(rows)), prompt), Prefix(guide, guide.start)))
        return roots


def is_complete(path: list[tuple[Prefix, int]]) -> bool:
    """Whether it is a whole text and then an EOS."""
    return bool(path) and path[-1][0].is_whole and path[-1][1] in path[-1][0].guide.vocabulary.eos

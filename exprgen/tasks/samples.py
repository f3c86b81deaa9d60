"""One sampled expression."""

from dataclasses import dataclass
from functools import cached_property

from exprgen.expressions.expr import Expr
from exprgen.sampling.settings import Settings
from exprgen.tasks.task import Task


@dataclass(eq=False, repr=False)
class Sample:
    task: Task
    token_ids: list[int]  # all that was generated, EOS included
    logprob: float
    settings: Settings
    notation: str
    model_text: str  # the expression with x_i for the variables
    closed: bool = False  # the budget overruled a token that the model would have taken
    draws: int = 1  # this one, and those that the filters refused since the sample before it

    @property
    def text(self) -> str:
        return self.task.to_user_text(self.model_text)

    @cached_property
    def expr(self) -> Expr:
        return self.task.read_sample(self.model_text, self.notation)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sample) and (self.task, self.token_ids, self.settings) == (
            other.task,
            other.token_ids,
            other.settings,
        )

    def __hash__(self) -> int:
        return hash(tuple(self.token_ids))

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"Sample({self.text!r}, logprob={self.logprob:.3f})"

    def _repr_latex_(self) -> str:
        return self.expr._repr_latex_()

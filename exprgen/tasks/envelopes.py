"""The records round an expression. Training and sampling both take their prompts from here."""

import json
from dataclasses import dataclass
from functools import cache, cached_property

from lark import Lark, UnexpectedInput

from exprgen.errors import DataError, SettingError
from exprgen.expressions.expr import Expr
from exprgen.expressions.lark_files import open_grammar
from exprgen.expressions.notations import ENVELOPES, check_notation
from exprgen.tasks.task import Task


@dataclass(frozen=True)
class Format:
    """An envelope and a notation: all that a model and its user must agree on."""

    envelope: str = "json"
    notation: str = "infix"

    def __post_init__(self) -> None:
        check_notation(self.notation)
        if self.envelope not in ENVELOPES:
            raise SettingError(f"unknown envelope {self.envelope!r}; choose {' or '.join(ENVELOPES)}")

    @property
    def end_marker(self) -> str | None:
        """The text that closes a record; None where only EOS does."""
        return self.delimiters[1] or None

    def prompt(self, task: Task) -> str:
        ops, numbers = task.all_ops, task.all_numbers
        if self.envelope == "json":
            header = {"vars": task.model_vars, "ops": ops, **({"nums": numbers} if numbers else {})}
            return json.dumps({**header, "cons": "C" if task.constant else None})[:-1] + ', "expr":'
        lists = {"vars": task.model_vars, "oper": ops, **({"nums": numbers} if numbers else {})}
        lines = [f"{name}: {', '.join(symbols)}\n" for name, symbols in lists.items()]
        return f"{''.join(lines)}cons: {'C' if task.constant else 'none'}\nexpr:"

    def spell(self, expr: Expr) -> str:
        return expr.infix() if self.notation == "infix" else expr.prefix()

    def completion(self, expression: str) -> str:
        begin, end = self.delimiters
        return begin + expression + end

    def expression(self, completion: str) -> str:
        """The text inside the envelope; all of it, if the envelope was never closed."""
        begin, end = self.delimiters
        inside = completion.removeprefix(begin)
        return inside.partition(end)[0] if end else inside

    def check_record(self, record: str) -> None:
        try:
            record_parser(self).parse(record)
        except UnexpectedInput as error:
            raise DataError(f"{record!r} leaves the {self.envelope} grammar at column {error.column}") from None

    @cached_property
    def delimiters(self) -> tuple[str, str]:
        """What a completion has before and after its expression."""
        spellings = {terminal.name: terminal.pattern.value for terminal in record_parser(self, "completion").terminals}
        return spellings["_BEGIN"], spellings.get("_END", "")


@cache
def record_parser(format: Format, start: str = "start") -> Lark:
    return open_grammar(format.envelope, f"extended_{format.notation}", start=start)

"""The records round an expression. Training and sampling both take their prompts from here."""

import json
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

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
        header = json_header(task)
        if self.envelope == "json":
            return json.dumps(header)[:-1] + ', "expr":'
        lines = [f"{name.replace('ops', 'oper')}: {', '.join(header[name])}\n" for name in header if name != "cons"]
        return f"{''.join(lines)}cons: {header['cons'] or 'none'}\nexpr:"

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


def json_header(task: Task) -> dict[str, Any]:
    """The fields of a record before its expression. A task without numbers has no field for them."""
    numbers = {"nums": task.all_numbers} if task.all_numbers else {}
    return {"vars": task.model_vars, "ops": task.all_ops, **numbers, "cons": "C" if task.constant else None}

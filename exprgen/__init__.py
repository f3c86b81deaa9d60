"""Grammar-constrained decoding that always finishes within its token budget."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from exprgen.engine.generation import generate as generate
    from exprgen.engine.outputs import Output as Output
    from exprgen.engine.processor import GrammarLogitsProcessor as GrammarLogitsProcessor
    from exprgen.errors import BudgetExceeded as BudgetExceeded
    from exprgen.errors import ExprgenError as ExprgenError
    from exprgen.errors import ShortfallWarning as ShortfallWarning
    from exprgen.expressions.fitting import fit as fit
    from exprgen.expressions.parsing import parse as parse
    from exprgen.expressions.task import Task as Task
    from exprgen.expressions.tree import Expr as Expr
    from exprgen.generator import Generator as Generator
    from exprgen.generator import load as load
    from exprgen.samples import Sample as Sample

__version__ = "0.2.0"

# Imported on first use: torch takes seconds, and parsing a formula needs none of it.
_HOMES = {
    "BudgetExceeded": "errors",
    "Expr": "expressions.tree",
    "ExprgenError": "errors",
    "Generator": "generator",
    "GrammarLogitsProcessor": "engine.processor",
    "Output": "engine.outputs",
    "Sample": "samples",
    "ShortfallWarning": "errors",
    "Task": "expressions.task",
    "fit": "expressions.fitting",
    "generate": "engine.generation",
    "load": "generator",
    "parse": "expressions.parsing",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'exprgen' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"exprgen.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

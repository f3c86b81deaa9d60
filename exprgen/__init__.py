"""Grammar-constrained decoding that always finishes within its token budget."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from exprgen.constraints.free_text import text as text
    from exprgen.constraints.grammars.sources import cfg as cfg
    from exprgen.constraints.grammars.sources import gbnf as gbnf
    from exprgen.constraints.regular import choice as choice
    from exprgen.constraints.regular import regex as regex
    from exprgen.constraints.schemas.sources import json_schema as json_schema
    from exprgen.engine.vocabulary import Vocabulary as Vocabulary
    from exprgen.errors import BudgetExceeded as BudgetExceeded
    from exprgen.errors import ExprgenError as ExprgenError
    from exprgen.errors import ShortfallWarning as ShortfallWarning
    from exprgen.expressions.expr import Expr as Expr
    from exprgen.expressions.own_operator import Operator as Operator
    from exprgen.expressions.parsing import parse as parse
    from exprgen.generator import Generator as Generator
    from exprgen.generator import load as load
    from exprgen.integrations.generate import generate as generate
    from exprgen.integrations.llama_cpp import LlamaCppProcessor as LlamaCppProcessor
    from exprgen.integrations.matcher import Matcher as Matcher
    from exprgen.integrations.outputs import Output as Output
    from exprgen.integrations.processor import GrammarLogitsProcessor as GrammarLogitsProcessor
    from exprgen.regression.estimator import Regressor as Regressor
    from exprgen.regression.fitting import fit as fit
    from exprgen.tasks.samples import Sample as Sample
    from exprgen.tasks.task import Task as Task

__version__ = "0.2.0"

# Imported on first use: torch takes seconds, and parsing a formula needs none of it.
_HOMES = {
    "BudgetExceeded": "errors",
    "Expr": "expressions.expr",
    "ExprgenError": "errors",
    "Generator": "generator",
    "GrammarLogitsProcessor": "integrations.processor",
    "LlamaCppProcessor": "integrations.llama_cpp",
    "Matcher": "integrations.matcher",
    "Operator": "expressions.own_operator",
    "Output": "integrations.outputs",
    "Regressor": "regression.estimator",
    "Sample": "tasks.samples",
    "ShortfallWarning": "errors",
    "Task": "tasks.task",
    "Vocabulary": "engine.vocabulary",
    "cfg": "constraints.grammars.sources",
    "choice": "constraints.regular",
    "fit": "regression.fitting",
    "gbnf": "constraints.grammars.sources",
    "generate": "integrations.generate",
    "json_schema": "constraints.schemas.sources",
    "load": "generator",
    "parse": "expressions.parsing",
    "regex": "constraints.regular",
    "text": "constraints.free_text",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'exprgen' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"exprgen.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__

"""Opens the .lark files that define the language."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from lark import Lark

_PACKAGE = Path(str(files("exprgen")))
# A checkout made without symbolic links has the folder only at its top level.
GRAMMARS = _PACKAGE / "grammars" if (_PACKAGE / "grammars").is_dir() else _PACKAGE.parent / "grammars"


def open_grammar(name: str, notation: str = "infix", more_rules: str = "", **options: Any) -> Lark:
    """`notation` names the file with the expression that an envelope imports."""
    path = GRAMMARS / f"{name}.lark"
    text = path.read_text(encoding="utf-8").replace("%import .infix.expression", f"%import .{notation}.expression")
    return Lark(text + more_rules, parser="lalr", source_path=str(path), **options)


def unqualified(name: object) -> str:
    """Lark puts the module's name before each rule and terminal that an import brings along."""
    return str(name).rpartition("__")[2]

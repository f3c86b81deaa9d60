"""Problems for symbolic regression from public files, and the judge of whether a formula is the law."""

import csv
import json
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.optimize import least_squares

import exprgen
from exprgen.errors import ExpressionError
from exprgen.expressions.nodes import CONSTANT, OPERATOR_NODES, Node

FEYNMAN_ROWS = 200
_JUDGED_ROWS = 500
_EXACT = 1e-9
_CLOSE = 1e-3
_NEEDLESS = 1e-7

Columns = dict[str, np.ndarray]


class Law(NamedTuple):
    name: str
    expr: exprgen.Expr  # of x_1, x_2 and so on
    ranges: list[tuple[float, float]]
    rows: int

    def data(self, rows: int, seed: int, stretch: float = 0.0) -> tuple[Columns, np.ndarray]:
        """The rows where the law is finite. `stretch` widens each range by that share of it, but not across 0."""
        rng, columns = np.random.default_rng([zlib.crc32(self.name.encode()), seed]), {}
        for number, (low, high) in enumerate(self.ranges, 1):
            more = stretch * (high - low)
            lowest = max(low - more, low / (1 + 2 * stretch)) if low >= 0 else low - more
            columns[f"x_{number}"] = rng.uniform(lowest, high + more, rows)
        target = self.expr.evaluate(columns)
        finite = np.isfinite(target)
        return {name: column[finite] for name, column in columns.items()}, target[finite]

    def table(self, noise: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """As in SRBench, the noise is normal, added, and that share of the target's root mean square."""
        columns, target = self.data(self.rows, seed)
        draws = np.random.default_rng([zlib.crc32(self.name.encode()), seed, 1]).normal(size=len(target))
        spread = noise and noise * np.sqrt(np.mean(target**2))  # the squares of some DSO laws overflow
        return np.column_stack(list(columns.values())), target + spread * draws


def feynman_laws(path: Path) -> Iterator[Law]:
    for row in _rows(path):
        if row["Formula"]:
            numbers = [number for number in range(1, 11) if row[f"v{number}_name"]]
            ranges = [(float(row[f"v{number}_low"]), float(row[f"v{number}_high"])) for number in numbers]
            expr = _parsed(row["Formula"], [row[f"v{number}_name"] for number in numbers])
            yield Law(row["Filename"], expr, ranges, FEYNMAN_ROWS)


def dso_laws(path: Path) -> Iterator[Law]:
    """A grid becomes as many random rows, up to 1,000. Laws with functions that exprgen lacks are left out."""
    for row in _rows(path):
        names, spec = [f"x{number + 1}" for number in range(int(row["variables"]))], json.loads(row["train_spec"])
        ranges, rows = [], 1.0
        for name in names:
            ((kind, (low, high, last)),) = spec.get("all", spec.get(name)).items()
            ranges.append((low, high))
            # A grid's last number is its step, or in some rows of the file its number of points.
            rows = last if kind == "U" else rows * (last if last > 2 else (high - low) / last + 1)
        try:
            yield Law(row["name"], _parsed(row["expression"], names), ranges, min(round(rows), 1000))
        except ExpressionError:
            continue


def is_recovered(found: exprgen.Expr, law: Law, is_noisy: bool) -> bool:
    """Whether, with its constants fitted again on clean rows, it is exact far beyond them and has no needless part.

    Exponents stay as they are. A needless offset is forgiven, since Operon always adds one. Without noise, the formula
    must also be close as it stands.
    """
    skeleton, constants = _with_free_numbers(found)
    inside, beyond = law.data(_JUDGED_ROWS, seed=10**6), law.data(_JUDGED_ROWS, seed=10**6, stretch=0.5)

    def errors(constants: np.ndarray, columns: Columns, target: np.ndarray) -> np.ndarray:
        differences = (skeleton.evaluate(columns, constants.tolist()) - target) / (
            np.abs(target) + np.median(np.abs(target))
        )
        return np.nan_to_num(differences, nan=1e6).clip(-1e6, 1e6)

    def effects(constants: np.ndarray) -> np.ndarray:
        """Of doubling each."""
        base, doubled = errors(constants, *inside), constants * (1 + np.eye(len(constants)))
        return np.array([np.abs(errors(each, *inside) - base).max() for each in doubled])

    with np.errstate(all="ignore"):
        if not is_noisy and np.quantile(np.abs(errors(constants, *inside)), 0.9) > _CLOSE:
            return False
        if len(constants):
            steps = np.where(constants, constants, 1) / effects(constants).clip(1e-12, 1)
            tolerances = dict.fromkeys(("xtol", "ftol", "gtol"), 1e-15)
            for _ in range(2):
                start = constants - steps
                fit = least_squares(
                    lambda moves, start=start: errors(start + moves * steps, *inside),
                    np.ones(len(steps)),
                    **tolerances,
                    max_nfev=50,
                )
                constants = start + fit.x * steps
        needless = np.eye(len(constants))[effects(constants) < _NEEDLESS]
        shifts = [skeleton.evaluate(inside[0], (constants + step).tolist()) - inside[1] for step in needless]
        only_offsets = all(np.ptp(shift) < 1e-6 * np.abs(shift).max() for shift in shifts)
        # A few rows beyond may lie at a pole, or where two ways to write the law have different domains.
        return bool(np.quantile(np.abs(errors(constants, *beyond)), 0.9) < _EXACT and only_offsets)


def _with_free_numbers(expr: exprgen.Expr) -> tuple[exprgen.Expr, np.ndarray]:
    def apply(name: str, *operands: list) -> list:
        nodes = [OPERATOR_NODES[name], *operands[0]]
        for operand in operands[1:]:
            is_exponent = name == "**" and isinstance(operand[-1], float)
            is_number = len(operand) == 1 or (len(operand) == 2 and operand[0].name == "neg")
            nodes += [*operand[:-1], Node("number", repr(operand[-1]))] if is_exponent and is_number else operand
        return nodes

    nodes = expr.fold(lambda node: [node.value if node.kind == "number" else node], apply)
    skeleton = exprgen.Expr(tuple(CONSTANT if isinstance(node, float) else node for node in nodes))
    return skeleton, np.array([node for node in nodes if isinstance(node, float)])


def _parsed(text: str, names: list[str]) -> exprgen.Expr:
    own = {name: Node("variable", f"x_{number}") for number, name in enumerate(names, 1)}
    nodes = exprgen.parse(text, vars=names).nodes
    return exprgen.Expr(tuple(own[node.name] if node.kind == "variable" else node for node in nodes))


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))

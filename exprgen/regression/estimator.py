"""`exprgen.Regressor`: the search as a scikit-learn estimator."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from exprgen.errors import DataError
from exprgen.expressions.expr import Expr
from exprgen.expressions.nodes import CONSTANT
from exprgen.expressions.operators import SEARCHED_BY_DEFAULT
from exprgen.regression.study import Proposer, proposals_from
from exprgen.regression.table import Table, weights_of
from exprgen.regression.template_study import study_of
from exprgen.tasks.task import Task

if TYPE_CHECKING:
    import sympy


class Regressor(RegressorMixin, BaseEstimator):
    """Searches for a formula. docs/fitting.md describes the options, and the attributes that `fit` sets."""

    def __init__(
        self,
        *,
        max_time: float | None = 10,
        max_fits: int | None = None,
        ops: Iterable[str] = SEARCHED_BY_DEFAULT,
        constant: bool = True,
        numbers: Iterable[float] = (),
        template: str | None = None,
        max_nodes: int | None = None,
        max_constants: int | None = None,
        require_vars: bool = False,
        forbid_inside: Mapping[str, Iterable[str]] | None = None,
        held_out: float = 0.25,
        model: Proposer | None = None,
        progress: bool = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.max_time, self.max_fits, self.ops, self.constant = max_time, max_fits, ops, constant
        self.numbers, self.template, self.max_nodes, self.max_constants = numbers, template, max_nodes, max_constants
        self.require_vars, self.forbid_inside = require_vars, forbid_inside
        self.held_out, self.model, self.progress, self.random_state = held_out, model, progress, random_state

    def fit(
        self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None, error_bars: ArrayLike | None = None
    ) -> Self:
        values, target = validate_data(self, X, y, y_numeric=True, dtype=np.float64)
        if sample_weight is not None and error_bars is not None:
            raise DataError("give sample_weight or error_bars, not both")
        weights = sample_weight if error_bars is None else weights_of(error_bars)
        seed = int(check_random_state(self.random_state).randint(2**31))
        table = Table(self._columns(values), target, weights, self.held_out, seed)
        task = Task(
            table.variables,
            self.ops,
            self.constant,
            numbers=self.numbers,
            template=self.template,
            max_nodes=self.max_nodes,
            max_constants=self.max_constants,
            require_vars=self.require_vars,
            forbid_inside=self.forbid_inside,
        )
        proposals = None if self.model is None else proposals_from(self.model, task, seed, temperature=1.0)
        findings = study_of(table, task, error_bars is not None).run(
            self.max_time, self.max_fits, proposals, self.progress
        )
        self.front_, self.recommended_ = findings.front, findings.recommended
        self.error_kind_ = findings.error_kind.value
        mean = Expr((CONSTANT,)).with_constants([np.average(table.target, weights=table.weights)])
        self.expr_ = findings.recommended.expr if findings.recommended else mean
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self.expr_.evaluate(self._columns(validate_data(self, X, reset=False, dtype=np.float64)))

    def sympy(self) -> sympy.Expr:
        check_is_fitted(self)
        return self.expr_.sympy()

    def latex(self) -> str:
        check_is_fitted(self)
        return self.expr_.latex()

    def _columns(self, values: np.ndarray) -> dict[str, np.ndarray]:
        names = getattr(self, "feature_names_in_", [f"x_{number + 1}" for number in range(values.shape[1])])
        return dict(zip(names, values.T, strict=True))

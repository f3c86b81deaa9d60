"""Reads the numeric columns of a large, regular table with Arrow. The careful reader has judged its first rows.

Anything irregular gives None. The careful reader then takes the whole file, and can name the place.
"""

from array import array
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow
import pyarrow.csv
import pyarrow.parquet

from exprgen.files.decimals import proven_mark


def delimited_columns(
    source: str, header: Sequence[str], first_line: int, delimiter: str, first_cells: Mapping[str, Sequence[str]]
) -> dict[str, np.ndarray] | None:
    """A column may have decimals only if its first cells show which mark they use."""
    marks = {name: "." if delimiter == "," else proven_mark(cells) for name, cells in first_cells.items()}
    try:
        return _joined(
            pyarrow.csv.open_csv(
                source,
                pyarrow.csv.ReadOptions(skip_rows=first_line - 1, column_names=header),
                pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char=False),  # so no quote can swallow rows
                pyarrow.csv.ConvertOptions(
                    column_types={name: pyarrow.float64() if mark else pyarrow.int64() for name, mark in marks.items()},
                    include_columns=list(marks),
                    decimal_point="," if "," in marks.values() else ".",
                ),
            ),
            marks,
        )
    except pyarrow.ArrowException:
        return None


def parquet_columns(source: str, names: Sequence[str]) -> dict[str, np.ndarray] | None:
    file = pyarrow.parquet.ParquetFile(source)
    types = dict(zip(file.schema_arrow.names, file.schema_arrow.types, strict=True))
    if not all(
        name in types and (pyarrow.types.is_floating(types[name]) or pyarrow.types.is_integer(types[name]))
        for name in names
    ):
        return None
    try:
        return _joined(file.iter_batches(columns=names), names)
    except pyarrow.ArrowException:
        return None


def _joined(batches: Iterable[pyarrow.RecordBatch], names: Iterable[str]) -> dict[str, np.ndarray] | None:
    columns = {name: array("d") for name in names}  # these grow in place, where joining parts would need a copy
    for batch in batches:
        for name, column in columns.items():
            values = batch[name].to_numpy(zero_copy_only=False).astype(float)  # with NaN for an empty cell
            if not np.isfinite(values).all():
                return None
            column.frombytes(values.tobytes())
    return {name: np.frombuffer(column) for name, column in columns.items()}

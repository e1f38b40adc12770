"""A text file of numbers as one float64 matrix, a row a line."""

from itertools import islice
from pathlib import Path

import numpy as np

from pipeline.data.items import Header, Kind, Window, frame_header
from pipeline.data.readers.numbers import NumberTable
from pipeline.recipe.spec import Array
from pipeline.support.table import read_table


def header(path: str) -> Header:
    return read(path, None)[0]


def read(path: str, window: Window | None) -> tuple[Header, Array]:
    table = read_table(Path(path))
    for first in islice(table.rows(), 1):
        if not first.cells[0] and first.cells[1:] == [str(index) for index in range(len(first.cells) - 1)]:
            table = table.under(first)  # As pandas saves a matrix.
    numbers = NumberTable(table)
    frame = np.array([numbers.numbers(row, row.cells[table.index_columns :]) for row in numbers.rows()])[..., None]
    return frame_header(Kind.MATRIX, frame), frame

"""A text file of numbers as one float64 matrix, a row a line."""

from pathlib import Path

import numpy as np

from pipeline.data.items import Header, Kind, Window, frame_header
from pipeline.data.readers.table import read_table
from pipeline.graph.spec import Array


def header(path: str) -> Header:
    return read(path, None)[0]


def read(path: str, window: Window | None) -> tuple[Header, Array]:
    table = read_table(Path(path))
    frame = np.array([table.numbers(row, row.cells) for row in table.even_rows()])[..., None]
    return frame_header(Kind.MATRIX, frame), frame

"""Reads a table of numbers from a CSV file, as people and spreadsheets save it."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np

from duacompiler.data.columns import positions
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError

Row = tuple[int, list[str]]
ToNumber = Callable[[str], float | None]
_SPELLINGS = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": " ", "'": " "})
_WORDS = {"true": 1.0, "false": 0.0}
_MISSING = re.compile(r"#N/A|#[A-Z][A-Z/0]+[!?]|(?i:n/a|null)|NA")
_EITHER_WAY = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")


@dataclass(frozen=True)
class Table:
    """`values` is float64 [rows, columns], and `lines` holds each row's line in the file."""

    header: list[str] | None
    values: Array
    lines: list[int]


def read_text(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise DuacError(f"{path} is not UTF-8 text (byte {error.start}); save it again as UTF-8") from error


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in ("", "nan", "<na>", "nat") or bool(_MISSING.fullmatch(cell.strip()))


def read_column(path: Path) -> list[tuple[int, str]]:
    """The cells of a file of one column, header included, each with its line."""
    lines = read_text(path).split("\n")
    try:
        rows = list(_rows(lines, _separator(lines).replace(" ", ",")))
    except csv.Error as error:
        raise DuacError(f"{path} is not a CSV file: {error}") from error
    skip = int(bool(rows) and len(rows[0][1]) == 2 and not rows[0][1][0])  # The index that pandas writes.
    for line, cells in rows:
        if len(cells) > skip + 1:
            raise DuacError(f"{path}, line {line}: expected one column, found {len(cells)}")
    return [(line, "".join(cells[skip:]).strip()) for line, cells in rows]


def read_table(path: Path, columns: Sequence[str] = ()) -> Table:
    """Skips empty rows, `#` comments, titles above the header, and the index column that pandas writes.

    Of a table with a header, only the `columns` are read, in their order.
    """
    lines = read_text(path).split("\n")
    separator = _separator(lines)
    try:
        return _table(path, _rows(lines, separator), _decimal_mark(path, lines, separator), columns)
    except csv.Error as error:
        raise DuacError(f"{path} is not a CSV file: {error}") from error


def _separator(lines: list[str]) -> str:
    last = next((line for line in reversed(lines) if line.strip(" ,;\t|") and line[0] != "#"), "")
    unquoted = re.sub(r'"[^"]*"', "x", last).strip(" ")
    return next((mark for mark in ";\t|, " if mark in unquoted), ",")


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        # A pair of quotes is how a file of one column tells an empty cell from an empty line.
        while cells and not cells[-1].strip() and lines[reader.line_num - 1] != '""':
            cells.pop()
        if cells and (not cells[0].startswith(("#", "sep=")) or _MISSING.fullmatch(cells[0].strip())):
            yield reader.line_num, cells


def _decimal_mark(path: Path, lines: list[str], separator: str) -> str:
    """The mark that the file's unambiguous numbers use."""
    if separator == "," and not any('"' in line for line in lines):
        return "."
    doubtful = None
    for line, cells in _rows(lines, separator):
        for cell in cells:
            if cell.isdecimal():
                continue
            text = cell.translate(_SPELLINGS).strip()
            if _EITHER_WAY.fullmatch(text):
                # Only the locales that separate by semicolons group thousands with points.
                doubtful = doubtful or ((line, text) if "," in text or separator == ";" else None)
            elif found := re.fullmatch(r"[+-]?[\d .,]*([.,])\d+(?:[eE][+-]?\d+)?", text):
                mark = found[1]
                if text.count(mark) == 1:
                    return mark
    if doubtful:
        raise DuacError(
            f"{path}, line {doubtful[0]}: {doubtful[1]!r} may have a decimal mark or a thousands separator; "
            "save the file with commas between columns, decimal points, and no thousands separators"
        )
    return "."


def _number_reader(decimal: str) -> ToNumber:
    group = "[ .]" if decimal == "," else "[ ,]"
    whole = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|\d*"
    pattern = re.compile(rf"([+-]?)({whole})(?:[{decimal}](\d*))?([eE][+-]?\d+)?")

    @lru_cache(maxsize=4096)
    def to_number(cell: str) -> float | None:
        text = cell if cell.isascii() and "'" not in cell else cell.translate(_SPELLINGS)
        found = pattern.fullmatch(text := text.strip())
        if found and (found[2] or found[3]):
            digits = found[2] if found[2].isdecimal() else re.sub(group, "", found[2])
            return float(f"{found[1]}{digits}.{found[3] or 0}{found[4] or ''}")
        return float(text) if text.lower().lstrip("+-") in ("nan", "inf") else _WORDS.get(text.lower())

    return to_number


def _is_heading(cells: list[str], to_number: ToNumber, first: bool) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    numbers = [number for cell in filled if (number := to_number(cell)) is not None]
    words = [cell for cell in filled if to_number(cell) is None and not _MISSING.fullmatch(cell)]
    # Columns may be named by their numbers, as pandas does: 0, 1, 2, and then perhaps "count".
    numbered = (
        first and (len(filled) > 2 or not cells[0]) and numbers == list(range(len(filled) - len(words))) != []
    )
    return len(words) * 2 > len(filled) or numbered


def _names_all(cells: list[str], columns: Sequence[str]) -> bool:
    return bool(columns) and {cell.strip() for cell in cells}.issuperset(columns)


def _header(path: Path, headings: list[Row], width: int) -> list[str] | None:
    """The last row of text above the numbers, unless it is a title."""
    if not headings:
        return None
    line, cells = headings[-1]
    if len(cells) == 1 < width and " " in cells[0].strip():
        return None
    if any(above == line - 1 and len(names) == len(cells) == width for above, names in headings):
        raise DuacError(
            f"{path}, line {line}: expected a number, not {cells[0]!r}; keep a single row of names"
        )
    return [cell.strip() for cell in cells]


def _table(path: Path, rows: Iterator[Row], decimal: str, columns: Sequence[str]) -> Table:
    to_number = _number_reader(decimal)
    headings: list[Row] = []
    for first in rows:
        if headings and _names_all(headings[-1][1], columns):
            break
        if not (_names_all(first[1], columns) or _is_heading(first[1], to_number, not headings)):
            break
        headings.append(first)
    else:
        raise DuacError(f"{path} holds no row of numbers")
    header = _header(path, headings, len(first[1]))
    skip, width = int(header is not None and not header[0]), len(header or first[1])
    chosen = [skip + index for index in positions(header[skip:], columns)] if header else list(range(width))
    needed = max(chosen, default=0) + 1
    values: list[Array] = []
    lines: list[int] = []
    for line, cells in chain([first], rows):
        if not needed <= len(cells) <= width:
            raise DuacError(
                f"{path}, line {line}: expected {width} columns, found {len(cells)}; give every row a number "
                "in each column"
            )
        kept = [cells[index] for index in chosen]
        row = _plain_numbers(kept) if decimal == "." else None
        if row is None and None in (row := list(map(to_number, kept))):
            column = chosen[row.index(None)]
            raise DuacError(
                f"{path}, line {line}, column {column + 1}: expected a number, not {cells[column]!r:.60}"
            )
        values.append(np.array(row))
        lines.append(line)
    return Table(header and [header[index] for index in chosen], np.stack(values), lines)


def _plain_numbers(cells: list[str]) -> list[float | None] | None:
    """The quick way, for a row as programs write it."""
    try:
        return None if "_" in "".join(cells) else list(map(float, cells))
    except ValueError:
        return None

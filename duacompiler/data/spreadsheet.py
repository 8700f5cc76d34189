"""Reads a table of numbers from a CSV file, as people and spreadsheets save it."""

import csv
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path

import numpy as np

from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError

Row = tuple[int, list[str]]
_SPELLINGS = str.maketrans({"−": "-", "\u00a0": " ", "\u202f": " ", "\u2009": " ", "’": " ", "'": " "})
_WORDS = {"true": 1.0, "false": 0.0}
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


def read_table(path: Path) -> Table:
    """Skips empty rows, `#` comments, titles above the header, and the index column that pandas writes."""
    lines = read_text(path).split("\n")
    separator = _separator(lines)
    try:
        to_number = _number_reader(_decimal_mark(path, lines, separator))
        return _table(path, _rows(lines, separator), to_number)
    except csv.Error as error:
        raise DuacError(f"{path} is not a CSV file: {error}") from error


def _separator(lines: list[str]) -> str:
    last = next((line for line in reversed(lines) if line.strip(" ,;\t|") and line[0] != "#"), "")
    unquoted = re.sub(r'"[^"]*"', "x", last).strip(" ")
    return next((mark for mark in ";\t|, " if mark in unquoted), ",")


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells and not cells[0].startswith(("#", "sep=")):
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


def _number_reader(decimal: str) -> Callable[[str], float | None]:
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


def _table(path: Path, rows: Iterator[Row], to_number: Callable[[str], float | None]) -> Table:
    header: list[str] | None = None
    for line, cells in rows:
        numbers = [to_number(cell) for cell in cells if cell.strip()]
        # pandas names columns 0, 1, 2, … when they have no names.
        numbered = header is None and len(numbers) > 2 and numbers == list(range(len(numbers)))
        if numbers.count(None) * 2 <= len(numbers) and not numbered:
            rows = chain([(line, cells)], rows)
            break
        header = [cell.strip() for cell in cells]
    values: list[Array] = []
    lines: list[int] = []
    for line, cells in rows:
        if not values:
            header = None if header and len(header) == 1 < len(cells) and " " in header[0] else header
            skip = int(bool(header) and not (header or [""])[0])
            width = len(header or cells)
        if len(cells) != width:
            raise DuacError(f"{path}, line {line}: expected {width} columns, found {len(cells)}")
        row = list(map(to_number, cells[skip:]))
        if None in row:
            column = skip + row.index(None)
            raise DuacError(
                f"{path}, line {line}, column {column + 1}: expected a number, not {cells[column]!r}"
            )
        values.append(np.array(row))
        lines.append(line)
    if not values:
        raise DuacError(f"{path} holds no row of numbers")
    return Table(header and header[skip:], np.stack(values), lines)

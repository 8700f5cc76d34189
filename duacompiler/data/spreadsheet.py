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
from duacompiler.data.numbered_header import counts_up, role_of
from duacompiler.ir_schemas.base import Array
from duacompiler.ir_schemas.errors import DuacError
from duacompiler.ir_schemas.wording import listed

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
    """UTF-16 if a byte order mark says so, else UTF-8 if it is valid, else Windows-1252."""
    from bs4.dammit import UnicodeDammit  # Slow to import, and most commands read no text.

    decoded = UnicodeDammit(path.read_bytes() or b"\n", user_encodings=["utf-8", "windows-1252"])
    text = decoded.unicode_markup
    if text is None or decoded.contains_replacement_characters or "\0" in text:
        raise DuacError(f"{path} is damaged or is not a text file; save it again as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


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


def _is_heading(cells: list[str], to_number: ToNumber, columns: Sequence[str], first: bool) -> bool:
    filled = [cell.strip() for cell in cells if cell.strip()]
    numbers = [number for cell in filled if (number := to_number(cell)) is not None]
    words = [cell for cell in filled if to_number(cell) is None and not _MISSING.fullmatch(cell)]
    if len(words) * 2 > len(filled) or (words and _names_all(cells, columns)):
        return True
    # Numbered columns beside a named one, as in "0,1,count", or beside the index that pandas writes
    beside = not cells[0] or (bool(words) and len(filled) > 2)
    complete = len(numbers) + len(words) == len(filled) > 0
    return first and beside and complete and bool(counts_up(np.sort(numbers)))


def _names_all(cells: list[str], columns: Sequence[str]) -> bool:
    return bool(columns) and {cell.strip() for cell in cells}.issuperset(columns)


def _without_numbered_header(path: Path, table: Table, cells: list[str], columns: Sequence[str]) -> Table:
    """A table that seemed to have no header, whose first row, `cells`, may be one after all."""
    names, first, others = [cell.strip() for cell in cells], table.values[0], table.values[1:]
    if _names_all(cells, columns):
        # The names that we know may come in any order. Only small numbers could as well be data.
        role = role_of(np.sort(first), others) if {"0", "1"} & {*columns} else "header"
    else:
        role = role_of(first, others)
    if role == "either":
        raise DuacError(
            f"{path}, line {table.lines[0]}: {listed(names, 4)} may be names of columns or a row of data; "
            "if they are data, add a line of names above them, and if not, put a letter before each"
        )
    if role == "data":
        return table
    if not len(others):
        raise DuacError(f"{path} holds no row of numbers")
    chosen = positions(names, columns)
    return Table([names[index] for index in chosen], others[:, chosen], table.lines[1:])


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
        titles_only = all(len(cells) < len(first[1]) for _, cells in headings)
        if not _is_heading(first[1], to_number, columns, titles_only):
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
    table = Table(header and [header[index] for index in chosen], np.stack(values), lines)
    return table if header else _without_numbered_header(path, table, first[1], columns)


def _plain_numbers(cells: list[str]) -> list[float | None] | None:
    """The quick way, for a row as programs write it."""
    try:
        return None if "_" in "".join(cells) else list(map(float, cells))
    except ValueError:
        return None

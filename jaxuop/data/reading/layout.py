"""Where a grid's names, units and data lie, among titles and notes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..names import join_label, split_label
from ..units import is_unit
from .cells import is_value
from .time_column import names_time

_BRACKETED = re.compile(r"[\[(]'?(.*?)'?[\])]")


class Layout(NamedTuple):
    """The labels of a grid's columns, blank where they have none, and the row at which its data start."""

    labels: list[str]
    start: int
    names: Sequence[str] = ()
    """The header as it was written."""


def find_layout(head: list[list[str]], header: int | Sequence[str] | None) -> Layout:
    """Tell the header from the rest by its words, which stand over columns of values."""
    rows = {at: row for at, row in enumerate(head) if any(row) and not _is_comment(row)}
    values = {at: {c for c, cell in enumerate(row) if cell and is_value(cell)} for at, row in rows.items()}
    words = {at: {c for c, cell in enumerate(row) if cell} - values[at] for at, row in rows.items()}
    counts = Counter(column for columns in values.values() for column in columns)
    if not counts:
        raise ValueError("it has no rows of numbers or dates.")
    # The fullest column of values is, as a rule, the time. Lines such as `Interval,15` have a word there.
    key = min(column for column, count in counts.items() if count >= 0.6 * max(counts.values()))
    data = [at for at in rows if key in values[at] and not _numbered_units(rows[at], values[at])]
    titled = [at for at in rows if key not in values[at] and 2 * len(words[at] & set(counts)) >= len(counts)]

    if isinstance(header, int):
        if not 0 < header < len(head):
            raise ValueError(f"header={header} is not a line above the data. The first line is 1.")
        titled = [header - 1]
    elif header is not None:
        return Layout([_label(name, "") for name in header], data[0])
    start = next((at for at in data if titled and at > titled[0]), None)
    # A row or two of tag numbers may stand above the names.
    if start is None or (header is None and data.index(start) > 2):
        raise _no_header(head, data[0])

    above = [at for at in rows if at < start]
    titled = [at for at in titled if at < start]
    unit_rows = [at for at in above if len(above) > 1 and at not in data and _holds_units(rows[at])]
    candidates = [at for at in titled if at not in unit_rows] or titled[:1]
    # Some exports put the time's name in the row of units, so that column does not count.
    line = max(candidates, key=lambda at: (len(words[at] - {key}), any(map(names_time, head[at])), at))
    names = head[line]
    if header is None and len(counts) > 1 and not words[line] - {key}:
        raise _no_header(head, start)
    beside = [at for at in unit_rows if at > line] or [at for at in unit_rows if at == line - 1 != titled[0]]
    units = head[beside[0]] if beside else []
    width = max(len(names), len(units))
    labels = list(map(_label, _padded(names, width), _padded(units, width)))
    if line:
        labels = _told_apart(labels, _padded(head[line - 1], width))
    return Layout(labels, max([line, *beside]) + 1, names)


def _no_header(head: list[list[str]], row: int) -> ValueError:
    return ValueError(
        f"line {row + 1} holds values ({', '.join(head[row][:3])}, ...), with no header of names above it. "
        "Name the columns with header=['t', 'Q', ...], or give the header's line number."
    )


def _is_comment(row: list[str]) -> bool:
    return row[0].startswith("#") and not any(row[1:])


def _padded(row: list[str], width: int) -> list[str]:
    return (row + [""] * width)[:width]


def _bare(unit: str) -> str:
    found = _BRACKETED.fullmatch(unit)
    return found[1].strip() if found else unit


def _numbered_units(row: list[str], values: set[int]) -> bool:
    """Whether this is a row of units that pandas wrote as its row 0."""
    return values == {0} and row[0] == "0" and all(is_unit(_bare(cell)) for cell in row[1:]) and any(row[1:])


def _holds_units(row: list[str]) -> bool:
    cells = [cell for cell in row if cell]
    # `C (mg/L)` is a label, and beside the time `t` a single letter is a name.
    label = r"\w+ ?\(|.$" if {"t", "T"} & set(cells) else r"\w+ ?\("
    known = [cell for cell in cells if not re.match(label, cell) and is_unit(_bare(cell))]
    unmistakable = any(re.search(r"[/%°\[(]", cell) for cell in known) or all(
        map(_BRACKETED.fullmatch, cells)
    )
    return unmistakable or 2 * len(known) >= len(cells)


def _label(name: str, unit_cell: str) -> str:
    """A column's label in the form `name [unit]`, from its cells in the header and in the row of units."""
    name = unicodedata.normalize("NFC", " ".join(name.split())).translate({0xFF08: "(", 0xFF09: ")"})
    name = re.sub(r"^(?:'(?=[=+@-])|# )", "", name)
    below = _bare(unit_cell) if _bare(unit_cell) != "-" else ""
    bare, unit = split_label(name)
    if trailing := re.fullmatch(r"(.+?),?(?: in)? (\S*[a-z]\S*/\S+)", name if unit is None else ""):
        bare, unit = trailing.groups()
    if unit and not name.endswith("]") and not is_unit(unit):
        bare, unit = name, None  # As in `Flow (lane 1)`.
    if unit and below and below != unit:
        raise ValueError(f"the header says {name!r}, but the row of units says {below!r}. Remove one.")
    return join_label(bare, unit or below) if bare else "" if is_value(below) else below


def _told_apart(labels: list[str], groups: list[str]) -> list[str]:
    """Put the heading of its group, which may span several columns, before each repeated label."""
    group, counts, distinct = "", Counter(labels), []
    for label, heading in zip(labels, groups, strict=True):
        group = heading or group
        distinct.append(f"{group} {label}".strip() if label and counts[label] > 1 else label)
    return distinct

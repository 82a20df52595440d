"""Columns of numbers, whatever their decimal mark and whatever text stands among them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..names import join_label, split_label
from ..units import is_unit
from .cells import readings, tidy

# What instruments, laboratories and spreadsheets write in place of a number.
_FLAG = re.compile(r"[<>≤≥#].*|-+|\?+|bad.*|n[./]?[ad]\.?|null|none|err(?:or)?|[+-]?inf(?:inity)?", re.I)
_GARBLED = re.compile(r"[+-]?\d+(?:[.,]\d+){2,}")
_WITH_UNIT = re.compile(r"([+-]?[\d.,]*\d) ?([^\d\s.,].*)")
_TRUTHS = {"true": 1.0, "false": 0.0}


class Cells(NamedTuple):
    """A column, split into the numbers that are beyond doubt and the text that remains."""

    numbers: pd.Series
    texts: pd.Series
    spelled: dict[str, dict[str, float]]
    """The readings of each distinct text."""

    def at(self, lines: pd.Index) -> "Cells":
        """The cells of these lines alone."""
        if len(lines) == len(self.numbers):
            return self
        texts = self.texts.loc[self.texts.index.isin(lines)]
        return Cells(self.numbers.loc[lines], texts, {text: self.spelled[text] for text in texts.unique()})


def marks_shown(spelled: Iterable[dict[str, float]]) -> set[str]:
    """The decimal marks of the cells that can be read in only one way."""
    return {mark for found in spelled if len(found) == 1 for mark in found}


def sift(column: pd.Series, mark: str | None) -> Cells:
    """Take the plain numbers out of a column. Only the rest is looked at cell by cell."""
    if column.dtype.kind in "fiub":
        numbers = column.astype(float)
        unread = np.isinf(numbers.to_numpy())
    else:
        plain = column if mark == "." else column.mask([isinstance(cell, str) for cell in column.to_numpy()])
        numbers = pd.Series(pd.to_numeric(plain, errors="coerce"), dtype=float)
        unread = ~np.isfinite(numbers.to_numpy())
    if not unread.any():
        return Cells(numbers, pd.Series(dtype=object), {})
    rest = column.loc[unread].dropna().astype(object)
    texts = rest.map({cell: tidy(cell) or None for cell in rest.unique()}).dropna().astype(object)
    return Cells(numbers.mask(unread), texts, {text: readings(text) for text in texts.unique()})


def holds_numbers(label: str, cells: Cells) -> bool:
    """Whether this is a column of numbers with some text in it, rather than a column of text."""
    words = [text for text, found in cells.spelled.items() if not (found or _FLAG.fullmatch(text))]
    if all(word.lower() in _TRUTHS for word in words):
        return True
    count = cells.numbers.count() + sum(map(bool, cells.spelled.values()))
    return count > 0 and (count >= len(words) or split_label(label)[1] is not None)


def lift_unit(label: str, cells: Cells) -> tuple[str, Cells]:
    """Move a unit that is typed beside the numbers, as in `45%`, to the label."""
    parts = {text: found for text in cells.spelled if (found := _WITH_UNIT.fullmatch(text))}
    units = {found[2] for text, found in parts.items() if not cells.spelled[text]}
    name, stated = split_label(label)
    bare_numbers = cells.numbers.count() or any(cells.spelled.values())
    if len(units) != 1 or (stated not in units if stated else bare_numbers or not is_unit(*units)):
        return label, cells
    # A lone capital is likelier to be part of a name, as in `2A`.
    if not stated and (re.fullmatch("[A-Z]", min(units)) or 2 * len(parts) < len(cells.spelled)):
        return label, cells
    spelled = cells.spelled | {text: readings(found[1]) for text, found in parts.items() if found[2] in units}
    return join_label(name, *units), cells._replace(spelled=spelled)


def to_numbers(label: str, cells: Cells, stated: str | None, marks: set[str]) -> tuple[pd.Series, pd.Series]:
    """A column's numbers, and the texts that were no numbers.

    Args:
        label: The column's label.
        cells: Its cells.
        stated: The decimal mark that the user gave, if any.
        marks: The marks that the file shows, which settle a cell like `21.477` if its own column does not.
    """
    if not cells.spelled:
        return cells.numbers, cells.texts
    marks = {stated} if stated else marks_shown(cells.spelled.values()) or marks
    values = {}
    for text, found in cells.spelled.items():
        choices = {value for mark, value in found.items() if mark in marks}
        if not stated:
            choices = choices or set(found.values())
            if len(choices) > 1 or (not found and _GARBLED.fullmatch(text)):
                raise _unclear(label, cells.texts, text, sorted(choices))
        values[text] = choices.pop() if choices else _TRUTHS.get(text.lower(), np.nan)
    parsed = cells.texts.map(values).astype(float)
    parsed = parsed.where(np.isfinite(parsed))
    numbers = cells.numbers.copy()
    numbers.loc[parsed.index] = parsed.to_numpy()
    return numbers, cells.texts.loc[parsed.isna()]


def _unclear(label: str, texts: pd.Series, text: str, choices: list[float]) -> ValueError:
    cause = (
        f"could be {choices[0]:g} or {choices[1]:g}"
        if choices
        else "is no number, and suggests that the marks in this column separate thousands"
    )
    return ValueError(
        f"line {(texts == text).idxmax()}: {text!r} in column {label!r} {cause}. State the decimal mark with "
        f"decimal='.' or decimal=',', or for this column alone with decimal={{{label!r}: ','}}."
    )

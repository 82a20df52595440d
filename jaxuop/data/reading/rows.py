"""Rows that are not data, and the account of what was left out."""

import re

import numpy as np
import pandas as pd

from .cells import is_value, tidy
from .layout import Layout


def drop_untimed(
    body: pd.DataFrame, timed: pd.Series, place: int, layout: Layout
) -> tuple[pd.DataFrame, list[str]]:
    """Drop empty rows, notes and totals. A row of data whose time cannot be read is an error.

    Args:
        body: The cells, by line number.
        timed: Whether each line has a time.
        place: The time's column.
        layout: The header.
    """
    if not timed.any():
        raise ValueError(
            f"its column {layout.labels[place]!r} holds no times. Name another with time=, "
            "or give their spelling, as in date_format='%d/%m/%Y'."
        )
    if timed.all():
        return body, []
    header = [tidy(name) for name in layout.names if name]
    notes, unstamped, tolerated = {}, 0, 1 + len(body) // 20
    for line, *row in body.loc[~timed].dropna(how="all").itertuples():
        cells = ["" if pd.isna(cell) else tidy(cell) for cell in row]
        filled, stamp = [cell for cell in cells if cell], cells[place]
        has_data = any(map(is_value, cells[:place] + cells[place + 1 :])) and not cells[0].startswith("#")
        unstamped += has_data and not stamp
        if has_data and (re.match(r"\W*\d|.*\d:\d", stamp) or unstamped > tolerated):
            raise ValueError(
                f"line {line} has values, but its time {stamp!r} cannot be read. Correct it, or give its "
                "spelling with dayfirst= or date_format='%d/%m/%Y %H:%M'."
            )
        if len(filled) > 1 and stamp in header and filled != header:
            raise ValueError(
                f"line {line} starts a second table, with other columns. Give it a file of its own."
            )
        if filled:
            notes[line] = " ".join(filled)
    texts = pd.Series(notes, dtype=object)
    return body.loc[timed], [f"rows with no time were left out: {tally(texts)}"] if notes else []


def tally(texts: pd.Series) -> str:
    """The commonest texts, with their counts and where they stand."""
    counts = texts.value_counts()
    parts = []
    for text, count in counts.head(5).items():
        lines = texts.index[np.flatnonzero(texts == text)[:3]]
        where = f"line{'s' * (count > 1)} {', '.join(map(str, lines))}{', ...' * (count > 3)}"
        parts.append(f"{count} x {str(text)[:60]!r} ({where})")
    return ", ".join(parts) + (f" and {counts.iloc[5:].sum()} more" if len(counts) > 5 else "")

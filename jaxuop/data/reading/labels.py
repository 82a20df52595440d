"""A user's changes to the labels of a file's columns."""

from collections import Counter
from collections.abc import Mapping

from ..names import join_label, match, split_label, suggest


def locate(name: str, keyword: str, *spellings: list[str]) -> int:
    """The place of the column that a keyword names, by any of its labels."""
    for labels in spellings:
        if found := match(name, filter(None, labels)) or match(split_label(name)[0], filter(None, labels)):
            return labels.index(found)
    choices = [split_label(label)[0] for label in spellings[-1] if label]
    raise ValueError(
        f"{keyword}= names {name!r}, which is not a column of the file. {suggest(name, choices)}"
    )


def relabel(labels: list[str], columns: Mapping[str, str], units: Mapping[str, str | None]) -> list[str]:
    """Rename columns, which keep their units, and then state units."""
    changed = list(labels)
    for old, new in columns.items():
        place = locate(old, "columns", labels)
        (name, claimed), unit = split_label(new), split_label(labels[place])[1]
        if claimed and unit and claimed != unit:
            raise ValueError(
                f"columns= renames {labels[place]!r} to {new!r}, but renaming converts nothing. "
                f"Rename it to {name!r}, or overrule the file's unit with units=."
            )
        changed[place] = join_label(name, unit) if unit else new
    for name, unit in units.items():
        place = locate(name, "units", changed, labels)
        changed[place] = join_label(split_label(changed[place])[0], unit)
    for label, count in Counter(filter(None, changed)).items():
        if count > 1:
            raise ValueError(
                f"{count} columns are called {label!r}. Name them all with header=[...], or rename one."
            )
    return changed

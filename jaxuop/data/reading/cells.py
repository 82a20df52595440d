"""What the text of one cell looks like."""

import functools
import re
import unicodedata


def _number(mark: str, group: str) -> re.Pattern:
    whole = rf"(?:\d+|[1-9]\d{{0,2}}(?:[{group} '\u2019]\d{{3}})+)"
    return re.compile(rf"[+-]?(?:{whole}(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d+)?")


_NUMBERS = {".": _number(".", ","), ",": _number(",", ".")}
_AS_PYTHON = {".": str.maketrans("", "", ", '\u2019"), ",": str.maketrans(",", ".", ". '\u2019")}

_MONTH = r"[^\W\d]{3,9}\.?"
DATE = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d\d?\.?[-/ ]?{_MONTH}[-/ ,]*\d{{2,4}}"
    rf"|{_MONTH}[-/ ]\d\d?[-/ ,]+\d{{2,4}}|\d{{4}}[-/ ]{_MONTH}[-/ ]\d\d?|\d{{4}}-\d\d$|\d{{8}}(?=[T ]\d)"
)
CLOCK = re.compile(
    r"(?P<hour>\d+):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?\s*(?:(?P<half>[ap])\.?m\.?)?\s*"
    r"(?P<utc>Z|UTC|GMT)?(?:(?P<sign>[+-])(?P<east>\d\d?):?(?P<east_minutes>\d\d)?)?",
    re.IGNORECASE,
)


def tidy(cell: object) -> str:
    """A cell as text, with plain digits, spaces and minus signs."""
    return unicodedata.normalize("NFKC", str(cell)).replace("\u2212", "-").strip()


@functools.lru_cache(maxsize=4096)  # The cells of a file's head are read several times.
def readings(text: str) -> dict[str, float]:
    """The number that `text` spells, by each decimal mark under which it spells one."""
    return {
        mark: float(text.translate(_AS_PYTHON[mark]))
        for mark, form in _NUMBERS.items()
        if form.fullmatch(text)
    }


def is_value(cell: str) -> bool:
    """Whether a cell holds a number, a date or a time of day."""
    text = tidy(cell)
    return bool(readings(text) or DATE.match(text) or CLOCK.fullmatch(text))

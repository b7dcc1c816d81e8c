"""What one cell's text means: nothing, a number or a name."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

_SPREADSHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#NUM!", "#REF!", "#NAME?", "#NULL!", "#NV", "#WERT!"]
MISSING = frozenset(["", "?", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N", *_SPREADSHEET_ERRORS])
# Among words, these can be names in their own right.
MISSING_NUMBER = MISSING | {"-", "--", "–", "—", ".", "..", "na", "n.a.", "none", "None", "missing", "unknown"}
_MISSING_NUMBER_IN_ANY_CASE = {text.casefold() for text in MISSING_NUMBER}
LABEL_NAMES = ("label", "class", "target", "y")
TRUTH = {"false": False, "true": True}

_EVERYDAY = re.compile(r"-?(?:[0-9]{1,20}(?:\.(?:[0-9]{1,2}|[0-9]{4,30}))?)(?:[eE][-+]?[0-9]+)?")
_AMOUNT = re.compile(
    r"(?P<sign>[-+]?)(?P<currency>[$€£¥₹]?) ?(?P<late_sign>-?)"
    r"(?P<digits>[0-9.,]*[0-9]\.?)(?P<exponent>[eE][-+]?[0-9]+)?"
    r" ?(?P<unit>[%$€£¥₹]|°[CF]?|[^\W\d_]{1,6}(?:/[^\W\d_]{1,3})?[23]?)?"
)
_DIGITS = {
    ".": re.compile(r"\d*\.?\d*|[1-9]\d{0,2}(?:(?:,\d\d)*,\d{3}|(?:,\d{3})+)(?:\.\d*)?"),
    ",": re.compile(r"\d*,?\d*|[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?"),
}
_FULL_WIDTH = {code + 0xFEE0: code for code in range(ord("!"), ord("~") + 1)}
_IN_NUMBERS = str.maketrans("−–\xa0\u2009\u202f", "--   ")
_LETTERS = re.compile(r"[^\W\d_]+")
_THOUSANDS_GAP = re.compile(r"(?<=\d)[ '’](?=\d{3}(?!\d))")
_PLAIN = re.compile(r"-?(?:0|[1-9][0-9]{0,14})?(?:[.,][0-9]*)?(?:[eE][-+]?[0-9]+)?")
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"(?:\d{{1,4}}([-/.])\d\d?\1\d{{1,4}}|\d\d?[-. ]*{_MONTH}[-, ]*\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:[T ,].*)?",
    re.IGNORECASE,
)
_ID = re.compile(r"(?i:(?:.*[ _.-])?(?:uu)?id|id[ _.-].*|index|unnamed: 0|row[ _.]?(?:id|number|names?))|.*[a-z]I[dD]")
_LONGEST_NUMBER = 400  # characters


class Amount(NamedTuple):
    """A number's value with a decimal point and with a decimal comma. None where it cannot be read so."""

    with_point: float | None
    with_comma: float | None
    unit: str = ""

    def value(self, decimal: str | None) -> float:
        first, second = (self.with_comma, self.with_point) if decimal == "," else (self.with_point, self.with_comma)
        return first if first is not None else second or 0.0


def tidy(text: str) -> str:
    return unicodedata.normalize("NFC", text.strip().strip("\0\x1a\ufeff\u200b"))


def is_missing(text: str) -> bool:
    return tidy(text) in MISSING


def is_missing_number(text: str) -> bool:
    return tidy(text).casefold() in _MISSING_NUMBER_IN_ANY_CASE


def is_word(text: str) -> bool:
    """Whether a cell has no place in a column of numbers."""
    return amount(text) is None and not is_missing_number(text)


def is_ambiguous(text: str) -> bool:
    """Such as 1,234, whose value depends on the decimal mark."""
    return (found := amount(text)) is not None and None not in found and found.with_point != found.with_comma


def is_plain(text: str) -> bool:
    """Whether a cell is a number that loses nothing by being kept as one, unlike 007 or +1."""
    return _PLAIN.fullmatch(text) is not None and amount(text) is not None


def is_id_name(name: str) -> bool:
    return _ID.fullmatch(name) is not None


def is_label_name(name: str) -> bool:
    return name_key(name) in LABEL_NAMES


def is_date(text: str) -> bool:
    return _DATE.fullmatch(tidy(text)) is not None


@lru_cache(maxsize=8192)
def amount(text: str) -> Amount | None:
    """The number in a cell such as 1,234.5, −3, (3.5), $12, 45%, 7 kg or TRUE."""
    if _EVERYDAY.fullmatch(text):  # ten times as quick as the rest
        return Amount(float(text), None if "." in text else float(text))
    if len(text := tidy(text)) > _LONGEST_NUMBER:
        return None
    text = _THOUSANDS_GAP.sub("", text.translate(_FULL_WIDTH).translate(_IN_NUMBERS))
    if (word := text.casefold()) in TRUTH:
        return Amount(float(TRUTH[word]), float(TRUTH[word]))
    if word.lstrip("+-") in ("inf", "infinity", "∞"):
        return Amount(math.inf, math.inf)
    if text.startswith("(") and text.endswith(")"):
        text = "-" + text[1:-1]
    elif text.endswith("-"):
        text = "-" + text[:-1]
    if (found := _AMOUNT.fullmatch(text)) is None or (found["sign"] and found["late_sign"]):
        return None
    unit = found["unit"] or found["currency"]
    values: list[float | None] = []
    for decimal, thousands in (".,", ",."):
        digits = found["digits"].replace(thousands, "").replace(decimal, ".")
        spelt = found["sign"] + found["late_sign"] + digits + (found["exponent"] or "")
        fits = _DIGITS[decimal].fullmatch(found["digits"])
        values.append(float(spelt) / (100 if unit == "%" else 1) if fits else None)
    return None if values == [None, None] else Amount(values[0], values[1], unit)


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The one shown by most of the numbers that can be read in one way only."""
    amounts = (found for found in map(amount, texts) if found and None in found)
    return commonest("," if found.with_point is None else "." for found in amounts)


def commonest(marks: Iterable[str]) -> str | None:
    votes = Counter(marks)
    return max(votes, key=votes.__getitem__, default=None)


def spelt(number: float) -> str:
    if math.isnan(number):
        return ""
    return str(int(number)) if abs(number) < 2**63 and number == int(number) else str(number)


def text_of(value: object) -> str:
    """A cell of a spreadsheet, or of a column of Python objects."""
    if isinstance(value, float):
        text = spelt(value)
        # One more digit, so that 1.234 is not taken for over a thousand beside text with decimal commas.
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    return "" if value is None or str(value) == "NaT" else str(value).strip()


def ambiguity(text: str) -> str:
    return f"{text!r} could have a decimal mark or a thousands mark; give --decimal point or --decimal comma"


def key(text: str, decimal: str | None = ".") -> str:
    """The same for two spellings of one name: 1 and 1.0, or Yes, YES and "yes.". Not for a and A, or Aa and AA."""
    text = " ".join(tidy(text).translate(_FULL_WIDTH).split())
    if text.isascii() and text.isdigit():
        return text.lstrip("0") or "0"
    if (found := amount(text)) and not found.unit:
        return spelt(found.value(decimal))
    is_long = len(text) > 2 or text.casefold() in ("no", "ok", "ja")
    is_usual_case = all(word in (word.lower(), word.upper(), word.title()) for word in _LETTERS.findall(text))
    text = text.removesuffix(".") if is_long else text
    return text.casefold() if is_long and is_usual_case else text


class Lookup:
    """Finds a text among keys. A short name in another case is found too, if only one key fits it."""

    def __init__(self, keys: Sequence[str], decimal: str | None) -> None:
        self._decimal = decimal
        folded = Counter(each.casefold() for each in keys)
        self._exact = {each: i for i, each in enumerate(keys)}
        self._loose = {each.casefold(): i for i, each in enumerate(keys) if folded[each.casefold()] == 1}

    def find(self, text: str, otherwise: int) -> int:
        wanted = key(text, self._decimal)
        return self._exact.get(wanted, self._loose.get(wanted.casefold(), otherwise))


def name_key(name: str) -> str:
    """The same for two spellings of a column's name."""
    if re.fullmatch(r"Unnamed: \d+", name):  # as pandas calls a column with no name
        return ""
    return " ".join(unicodedata.normalize("NFKC", tidy(name)).replace("_", " ").casefold().split())

"""What is known of a file before it is read."""

from dataclasses import dataclass

from bp_torch.images import ImageFormat


@dataclass(frozen=True)
class Request:
    # The user's word, where a file is ambiguous.
    separator: str | None = None  # " " is any run of spaces and tabs
    decimal: str | None = None
    header: int | None = None  # the row that holds the names, from 1; 0 for none
    encoding: str | None = None
    sheet: str | None = None
    label: str | None = None
    precise: bool = False  # keep every number in float64

    # What a trained model expects. A file of a row or two shows too little to be judged without it.
    for_model: bool = False
    names: frozenset[str] = frozenset()  # of its columns, as `cells.name_key` gives them
    values: frozenset[str] = frozenset()  # of its categories and classes, as `cells.key` gives them
    usual_decimal: str | None = None  # in its training file
    widths: frozenset[int] = frozenset()  # the numbers of columns that it takes
    image: ImageFormat | None = None

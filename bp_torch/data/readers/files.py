"""A file's bytes, whether or not it is gzipped, and its text in blocks of whole rows."""

import codecs
import gzip
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from bp_torch.errors import InputError

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
HEAD_BYTES = 2**14
LONGEST_ROW = 2**26  # bytes
_LONGEST_QUOTATION = 2**20  # bytes
_BESIDE_A_CELL = b",;\t| \r\n"
_MISFITS = {
    rb"(?i)\W*<(?:!doctype html|html|head|body|!--)": "an HTML page, not data; download it again",
    rb"\s*<\?xml": "XML; save it as CSV",
    rb'\s*(?:\{\s*"|\[\s*[\[{])': "JSON; save it as CSV",
    rb"version https://git-lfs": "a Git LFS pointer, not the data; run `git lfs pull`",
    rb"BZh\d1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a": "packed, and not by gzip; unpack it first",
    rb"(?s).{257}ustar[\0 ]": "a tar archive; unpack it, and name the file or folder inside",
    rb"\x80[\x02-\x05]": "a pickle, which could run code if opened; save it as npz or CSV",
    rb"%PDF-": "a PDF; save the table as CSV",
    rb"Octave-1-[LB]": "in Octave's own binary format; save it with `save -v7`",
}


def refuse_known_misfit(path: Path, head: bytes) -> None:
    for mark, what in _MISFITS.items():
        if re.match(mark, head):
            raise InputError(f"{path} is {what}")


def head_of(path: Path) -> bytes:
    with opened(path) as file:
        return file.read(HEAD_BYTES)


def is_named_as_image(path: Path) -> bool:
    return re.fullmatch(r"(?i)\.(?:png|jpe?g|jfif|bmp|gif|tiff?|webp|p[gpb]m|avif)", path.suffix) is not None


def is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def opened(path: Path) -> Iterator[IO[bytes] | gzip.GzipFile]:
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
            yield file
    except EOFError as error:
        raise InputError(f"{path} is a gzip file that is cut short; download or copy it again") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}); download or copy it again") from error


@contextmanager
def damage_named(path: Path, kind: str) -> Iterator[None]:
    """Libraries raise errors of every type on a broken file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:150] or type(error).__name__
        raise InputError(f"{path} is damaged or cut short, and cannot be read as {kind} ({cause})") from error


def blocks(path: Path, encoding: str | None, size: int, notes: list[str] | None = None) -> Iterator[bytes]:
    """The text in UTF-8, about `size` bytes at a time, never cut inside a line or a quoted cell."""
    rest = b""
    for chunk in _utf8(path, encoding, size, [] if notes is None else notes):
        end = chunk.rfind(b"\n") + 1 or chunk.rfind(b"\r", 0, -1) + 1
        block = rest + memoryview(chunk)[:end]
        # A quote that never closes is named later: do not wait for it for ever.
        if end and not (len(block) < 2 * size + _LONGEST_QUOTATION and _ends_in_quotes(block)):
            rest = chunk[end:]
            yield block
        elif len(rest := block + chunk[end:]) > size + LONGEST_ROW:
            raise InputError(f"{path} has a line of over {LONGEST_ROW >> 20} MB; expected a row on each line")
    if rest:
        yield rest


def _ends_in_quotes(block: bytes) -> bool:
    """Judged by the last quote that is not doubled, since one such as in 5" pipe upsets any count of them."""
    end = len(block)
    while (last := block.rfind(b'"', 0, end)) >= 0:
        end = last
        while block[end - 1 : end] == b'"':
            end -= 1
        if (last - end) % 2 == 0:
            could_open = block[end - 1 : end] in _BESIDE_A_CELL
            could_close = block[last + 1 : last + 2] in _BESIDE_A_CELL
            return could_open and (not could_close or block.count(b'"') % 2 == 1)
    return False


def _utf8(path: Path, encoding: str | None, size: int, notes: list[str]) -> Iterator[bytes]:
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    with opened(path) as file:
        try:
            while chunk := file.read(size):
                # ASCII says nothing about the encoding, and the first accent may come late.
                if decoder is None and not chunk.isascii():
                    chunk += b"" if b"\0" in chunk else file.readline(LONGEST_ROW)
                    decoder = codecs.getincrementaldecoder(encoding := _encoding_of(path, chunk))()
                    if encoding == "cp1252":
                        notes.append("It is not UTF-8, and is taken for cp1252; --encoding names another.")
                yield chunk if decoder is None else decoder.decode(chunk).replace("\ufeff", "").encode()
            if decoder:
                decoder.decode(b"", final=True)
        except UnicodeError as error:
            raise InputError(f"{path} is not all in {encoding} ({error}); name its encoding with --encoding") from error


def _encoding_of(path: Path, sample: bytes) -> str:
    import charset_normalizer

    matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    # Its own ranking can prefer KÃ¶ln to Köln.
    match = min(matches, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    if match is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or cp1252; name its encoding with --encoding")
    return match.encoding

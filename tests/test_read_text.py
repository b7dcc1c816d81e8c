"""Delimited text and spreadsheets, as people save them."""

import csv
import datetime
import gzip
import io
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from data_helpers import as_text, assert_same_data, labels_of, load, raw_inputs, said, shop_rows, write
from hypothesis import given
from hypothesis import strategies as st

from bp_torch import InputError
from bp_torch.data import cells
from bp_torch.data.readers import delimited, files

pytestmark = pytest.mark.usefixtures("in_an_empty_folder")

ROWS = shop_rows(150)
CLEAN = as_text(ROWS)


def with_prices(spell, separator=","):
    return as_text([ROWS[0], *([*row[:2], spell(float(row[2])), *row[3:]] for row in ROWS[1:])], separator)


SAVED_AS = {
    "semicolons": as_text(ROWS, ";"),
    "tabs": as_text(ROWS, "\t"),
    "bars": as_text(ROWS, "|"),
    "spaces": as_text(ROWS, "   ").replace("São Paulo", '"São Paulo"'),
    "crlf": as_text(ROWS, end="\r\n"),
    "cr": as_text(ROWS, end="\r"),
    "doubled line ends": as_text(ROWS, end="\r\r\n"),
    "no last line end": CLEAN.rstrip(),
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": as_text(ROWS, "\t", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "cp1252": CLEAN.encode("cp1252"),
    "decomposed accents": unicodedata.normalize("NFD", CLEAN),
    "gzip under a plain name": gzip.compress(CLEAN.encode()),
    "title": "Sales in 2024, by shop\n\n" + CLEAN,
    "padded title": "Sales,,,,\nExported:,2024-01-05,,,\n,,,,\n" + CLEAN,
    "comments": "# from the till\n# second try, mended\n" + CLEAN,
    "a comment as wide as the table": "# from the till, by Ann, second try, mended, final\n" + CLEAN,
    "a title as wide as the table": "Exported,by,Ann,on,Monday\n\n" + CLEAN,
    "a source line": CLEAN + "Source: the till,,,,\n",
    "a code fence": f"```\n{CLEAN}```\n",
    "statistics": CLEAN + "Mean,0.5,1400.5,,\nSD,2.5,300.5,,\n",
    "an index with gaps": as_text([["", *ROWS[0][1:]], *([7 * int(row[0]) % 400, *row[1:]] for row in ROWS[1:])]),
    "sep line": "sep=;\n" + as_text(ROWS, ";"),
    "group names": "shop,shop,shop,where,what\n" + CLEAN,
    "units": as_text([ROWS[0], ["", "cm", "EUR", "", ""], *ROWS[1:]]),
    "total": CLEAN + "Total,12.5,217000.5,,\n",
    "empty rows": as_text([*ROWS[:3], [], ["  "], *ROWS[3:140], [""] * 5, *ROWS[140:], [], [""] * 5]),
    "padded cells": as_text(ROWS, " , "),
    "quoted": as_text([[f'"{cell}"' for cell in row] for row in ROWS], ", "),
    "trailing separator": as_text(ROWS, end=",\n"),
    "trailing separator below the header": as_text(ROWS[:1]) + as_text(ROWS[1:], end=",\n"),
    "trailing separator in the header": as_text(ROWS[:1], end=",\n") + as_text(ROWS[1:]),
    "upper-case header": as_text([[name.upper() for name in ROWS[0]], *ROWS[1:]]),
    "row names as R writes them": as_text([ROWS[0][1:], *ROWS[1:]]),
    "decimal commas": as_text(ROWS, ";").replace(".", ","),
    "quoted decimal commas": as_text([[f'"{cell}"'.replace(".", ",") for cell in row] for row in ROWS]),
    "thousands commas": with_prices(lambda price: f'"{price:,}"'),
    "thousands points": with_prices(lambda price: f"{price:_}", ";").replace(".", ",").replace("_", "."),
    "thousands spaces": with_prices(lambda price: f"{price:_}".replace("_", "\xa0")),
    "currency": with_prices(lambda price: f"${price}"),
    "a unit in each cell": with_prices(lambda price: f"{price} EUR"),
    "exponents": with_prices(lambda price: f"{price:.6E}"),
    "real minus signs": CLEAN.replace("-", "−"),
}


@pytest.mark.parametrize("block_bytes", [300, delimited.BLOCK_BYTES])
@pytest.mark.parametrize("way", SAVED_AS)
def test_a_table_as_people_save_it_reads_as_a_clean_one(way, block_bytes, monkeypatch):
    clean = load(write(CLEAN, "clean.csv"))
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    assert_same_data(load(write(SAVED_AS[way])), clean)


def test_the_clean_table_is_read_as_written():
    data = load(write(CLEAN))
    assert labels_of(data) == [row[4] for row in ROWS[1:]]
    np.testing.assert_allclose(raw_inputs(data), [[float(row[1]), float(row[2])] for row in ROWS[1:]], atol=1e-4)
    assert data.encoding.categories[0].levels == ["bonn", "köln", "são paulo"]


@pytest.mark.parametrize(
    ("way", "row"),
    [
        ("title", "row 1 ('Sales"),
        ("units", "row 2 ('cm"),
        ("total", "row 152"),
        ("empty rows", "3 empty rows among the data (the first is row 4)"),
    ],
)
def test_a_row_that_is_skipped_is_named(way, row):
    assert row in said(load(write(SAVED_AS[way])))


@given(
    st.lists(st.tuples(st.floats(-1e6, 1e6), st.text('ab é",;\t\n', max_size=4)), min_size=4, max_size=30),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from([16, 200, 2**20]),
)
def test_whatever_a_csv_writer_writes_comes_back(monkeypatch, rows, separator, end, encoding, block_bytes):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    monkeypatch.setattr(delimited, "_HEAD_BYTES", 400)
    rows = [(1e7, ""), *rows]
    labels = ["oui" if i % 2 else "né" for i in range(len(rows))]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=end)
    writer.writerows([("x", "note", "label"), *((*row, label) for row, label in zip(rows, labels, strict=True))])
    data = load(write(text.getvalue().encode(encoding)), ignore=["note"], precise=True, decimal=".")
    assert labels_of(data) == labels
    np.testing.assert_allclose(raw_inputs(data)[:, 0], [x for x, _ in rows], atol=1e-7)


@given(st.integers(-(10**12), 10**12), st.sampled_from([",.", ".,", " ,", "'.", "\u202f,"]))
def test_an_amount_is_read_in_each_country_s_spelling(cents, marks):
    text = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert cells.amount(text).value(None) == cents / 100


@pytest.mark.parametrize(
    ("text", "count", "has_names"),
    [
        ("0,0,0\n0,1,1\n1,0,1\n1,1,0\n", 4, False),
        ("1,2,a\n3,4,b\n5,6,a\n", 3, False),
        ("?,2.5,a\n3,4,b\n5,6,a\n", 3, False),
        ("0,1,2\n0.5,1.5,0\n2.5,0.1,1\n0.2,0.3,1\n", 3, True),
        ("0,1,2\n5,1,cat\n2,7,dog\n3,3,cat\n", 3, True),
        ("0,1,label\n5,1,0\n2,7,1\n3,3,1\n", 3, True),
        ("class,400,410\nb,1,0\na,7,1\nb,3,1\n", 3, True),
        ("place,1990,2000,2010\n" + "".join(f"p{i},1.5,{i}.5,{i % 2}.5\n" for i in range(20)), 20, True),
        ("@relation r\n@attribute a real\n@attribute class {x,y,z}\n@data\n1,2,x\n3,4,y\n5,3,x\n", 3, False),
        ("credit,pay,ok\ngood,50,1\npoor,20,0\ngood,60,1\npoor,25,0\naverage,40,1\n", 5, True),
        ('18.0  8  307.0  130.0  1\t"ford one"\n15.0  4  350.0  165.0  2\t"ford two"\n', 2, False),
        (",u,kind\n0,x,cat\n1,y,dog\n2,x,dog\n3,y,cat\n", 4, True),
        (",1940,1945,1950\nfood,22,44,0\nrent,10,15,1\nfun,3,5,1\n", 3, True),
        ("# a b y\n5 1 0\n2 7 1\n3 3 1\n", 3, True),
        ("red,big,yes\nred,small,no\nblue,big,no\nblue,small,yes\n", 4, False),
        ("colour,size,eat\nred,big,yes\nred,small,no\nblue,big,no\n", 3, True),
    ],
)
def test_no_example_is_lost_to_a_header_and_none_is_invented(text, count, has_names):
    data = load(write(text))
    assert (data.rows_read, any(data.encoding.names)) == (count, has_names)


@pytest.mark.parametrize(
    ("text", "message", "option", "first_row"),
    [
        ("0,1,2\n3,1,0\n1,5,2\n0,2,0\n", "--header 0", {"header": 0}, [0, 1]),
        ("0,1,2\n3,1,0\n1,5,2\n0,2,0\n", "--header 1", {"header": 1}, [3, 1]),
        ('x,y\n"1,234",a\n"2,500",b\n', "row 2.*--decimal", {"decimal": "."}, [1234]),
        ("x\ty\n1.011\ta\n974\tb\n", "row 2.*--decimal", {"decimal": ","}, [1011]),
        ("x;y\n1,234;a\n2,500;b\n", "'1,234'.*--decimal", {"decimal": ","}, [1.234]),
        ("x;y\n1.234;a\n2.500;b\n", "'1.234'.*--decimal", {"decimal": ","}, [1234]),
        ("x~y\n1~a\n2~b\n", "--separator", {"separator": "~"}, [1]),
        ("x,y\n1,猫\n2,犬\n".encode("shift_jis") + b"3,\x81\x8d\n", "--encoding", {"encoding": "shift_jis"}, [1]),
    ],
)
def test_an_ambiguous_file_names_the_option_that_settles_it(text, message, option, first_row):
    with pytest.raises(InputError, match=message):
        load(write(text))
    assert raw_inputs(load("data.csv", **option))[0] == pytest.approx(first_row, abs=1e-3)


@pytest.mark.parametrize("block_bytes", [300, delimited.BLOCK_BYTES])
@pytest.mark.parametrize("at", [1, 30, 140])
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("7,1.5,1000.5,Bonn", "has 4 cells"),
        ("7,1.5,1000.5,Bonn,Nord,süß", "has 6 cells"),
        ("7,about 7.4,1000.5,Bonn,süß", "column 'size': 'about 7.4' is not a number"),
        ("7,inf,1000.5,Bonn,süß", "column 'size': inf is too large"),
        ('7,1.5,1000.5,"Bonn,süß', "quote is not closed"),
    ],
)
def test_a_broken_row_is_named(line, cause, at, block_bytes, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", block_bytes)
    with pytest.raises(InputError, match=rf"row {at + 2}\b.*{cause}"):
        load(write([[], *ROWS[:at], [line], *ROWS[at:]]))


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_late_accent_in_a_file_of_numbers_is_intact(encoding, monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 2**14)
    rows = [[i % 7 + 0.5, "plain"] for i in range(5000)] + [[1.5, "été"], [2.5, "Größe"]]
    assert load(write(as_text(rows).encode(encoding))).classes == ["Größe", "plain", "été"]


@given(st.text(st.characters(min_codepoint=0xA1, max_codepoint=0xFFFF, categories=["L", "S"]), min_size=1, max_size=4))
def test_utf_8_is_never_taken_for_another_encoding(name):
    text = as_text([["−1.5", "Köln"], ["−2.5", name]] * 30)
    assert b"".join(files.blocks(Path(write(text)), None, 2**20)).decode() == text


def test_labels_in_any_script_are_intact():
    names = ["café", "naïve", "猫", "Бык", "👩‍🔬"]
    assert set(load(write([[i * 0.37, i % 9, names[i % 5]] for i in range(300)])).classes) == set(names)


def test_a_row_of_missing_values_is_a_row_and_an_empty_one_is_not():
    data = load(write("a,b,label\n\n1,2,0\nNA,?,NA\n,,\n3,5,1\n"))
    assert data.rows_read == 3 and "no label (the first is row 4)" in said(data) and "2 empty rows" in said(data)


def test_decimal_commas_that_come_late_leave_no_thousands_misread():
    with pytest.raises(InputError, match=r"'1\.100'.*--decimal"):
        load(write("a;b;label\n" + "1;2;0\n3;4;1\n" * 100 + "9,5;1.100;0\n"))


def test_a_lone_quote_does_not_upset_the_cutting_into_blocks(monkeypatch):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 100)
    data = load(write('x,note,label\n1,12" pipe,a\n' + '2,"two\nlines",b\n3,plain,a\n' * 200))
    assert data.rows_read == 401 and "the first is in row 3, of 2 lines" in said(data)


def test_a_total_may_be_alone_in_the_last_block(monkeypatch):
    clean = load(write(CLEAN))
    monkeypatch.setattr(delimited, "BLOCK_BYTES", len(CLEAN.encode()))
    assert_same_data(load(write(SAVED_AS["total"])), clean)


def test_tabs_that_line_a_row_up_are_not_empty_cells():
    rows = [f"{i % 5}.5\t{i % 7}\t{i % 2}\n" for i in range(200)]
    clean = load(write("".join(rows)))
    for at in (3, 190):
        assert_same_data(load(write("".join([*rows[:at], rows[at].replace("\t", "\t\t"), *rows[at + 1 :]]))), clean)
    assert "1 in column 2" in said(load(write("".join([*rows, "1.5\t\t1\n"]))))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n\n  \n", "is empty"),
        (b"a,b,label\n", "no rows of data"),
        (b"<!DOCTYPE html>\n<html><body>404</body></html>", "an HTML page"),
        (gzip.compress(CLEAN.encode())[:-200], "cut short"),
        (b"version https://git-lfs.example/spec/v1\n", "Git LFS pointer"),
        (b'[{"a": 1}]', "JSON"),
        (b"\x80\x04\x95abc", "a pickle"),
        (bytes(range(256)) * 4, "binary"),
        (b"PK\x03\x04" + bytes(40), "damaged or cut short"),
    ],
    ids=range(10),
)
def test_a_file_that_is_not_a_table_is_named_for_what_it_is(content, cause):
    with pytest.raises(InputError, match=cause):
        load(write(content, "data.csv.gz"))


def test_a_spreadsheet_reads_as_the_same_table():
    import openpyxl

    book = openpyxl.Workbook()
    book.active.append(["Notes on the data"])
    sheet = book.create_sheet("Shops")
    sheet["B2"] = "Sales"
    sheet.append([])
    sheet.append([None, "day", *ROWS[0]])
    for row in ROWS[1:]:
        sheet.append([None, datetime.date(2024, 1, 5), int(row[0]), float(row[1]), float(row[2]), *row[3:]])
    book.create_sheet("Other").append(["a", "b"])
    book["Other"].append([1, "x"])
    book["Other"].append(["#DIV/0!", "y"])
    book["Other"].append(["about 3", "y"])
    book["Other"].append([2, "y"])
    book.save("shops.xlsx")
    data = load("shops.xlsx")
    assert_same_data(data, load(write(CLEAN)))
    assert "sheet 'Shops', names in row 4" in said(data) and "--sheet" in said(data) and "'day' (dates)" in said(data)
    with pytest.raises(InputError, match="row 4, column 'a': 'about 3'"):
        load("shops.xlsx", sheet="other")
    with pytest.raises(InputError, match=r"no sheet 'x'.*'Shops'"):
        load("shops.xlsx", sheet="x")

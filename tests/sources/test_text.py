"""What dumps, logs and carbon files share: encodings, delimiters, times, cut cells and JSON."""

import codecs
import gzip
import json
import re
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kempnerpulse import KpulseError
from kempnerpulse.sources.text import encoding, json_stream, strict_json
from kempnerpulse.sources.text.cut import CellKind, looks_cut
from kempnerpulse.sources.text.delimiters import find_header
from kempnerpulse.sources.text.json_stream import json_items
from kempnerpulse.sources.text.lines import TextFile
from kempnerpulse.sources.text.times import TimeParser, day_comes_first


@pytest.fixture
def saved(tmp_path):
    def saved(content, named_encoding=None):
        (tmp_path / "file").write_bytes(content if isinstance(content, bytes) else content.encode())
        return TextFile(str(tmp_path / "file"), named_encoding)

    return saved


def text_of(file):
    return "".join(line for _, line in file)


@pytest.mark.parametrize("name", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("word", ["1", "1€", "é", "Größe", "ÅÄÖ", "\x1b[31m90 %\x1b[0m", "\0\0"])
@pytest.mark.parametrize("rows_before", [0, 20_000])
def test_the_encoding_is_found_wherever_its_first_sign_is(saved, name, word, rows_before):
    start = "time,power\n" + "0,1\n" * rows_before
    with saved(f"{start}0,{word}\n".encode(name)) as file:
        assert text_of(file) == start + re.sub(r"\x1b\[\d+m|\0", "", f"0,{word}\n")
        is_unicode = name != "cp1252" or word.isascii()
        assert ["--encoding" in each for each in file.encoding_warnings()] == (
            [] if is_unicode else [True]
        )


@pytest.mark.parametrize("name", ["utf-8", "utf-16"])
@pytest.mark.parametrize("padding", range(4))
def test_a_character_across_the_end_of_the_sample(saved, monkeypatch, name, padding):
    monkeypatch.setattr(encoding, "_BLOCK_BYTES", 64)
    text = "name" + " " * padding + "\n" + "job 🚀🚀🚀🚀🚀\n" * 20
    with saved(gzip.compress(text.encode(name))) as file:
        assert (text_of(file), file.encoding_warnings()) == (text, [])


@pytest.mark.parametrize(
    ("text", "name"), [("Łódź\n", "cp1250"), ("学習\n", "shift_jis"), ("é\n", "utf-16-be")]
)
def test_a_named_encoding_overrules(saved, text, name):
    with saved(text.encode(name), name) as file:
        assert (text_of(file), file.encoding_warnings()) == (text, [])


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("klingon", "--encoding 'klingon' is not an encoding"),
        ("base64", "is not an encoding"),
        ("utf-16", "is not in utf-16.* Correct --encoding"),
    ],
)
def test_a_wrong_encoding(saved, name, message):
    with pytest.raises(KpulseError, match=message), saved("a,b\n", name) as file:
        text_of(file)


@pytest.mark.parametrize(
    ("text", "number", "delimiter"),
    [
        ("Log of time and power\ntime;power\n0;1", 2, ";"),
        ("time, power\ntime\tpower\n0\t1", 2, "\t"),
        ("# time power\n0 1", 1, " "),
        ('"id","time"\n"1","2"', 1, ","),
        ("time@@id@@power\n0@@1@@2", 1, "@@"),
        ("time|power\n(none yet)\ntime|power\n0|1", 1, "|"),
    ],
)
def test_headers(text, number, delimiter):
    lines = enumerate(text.splitlines(), 1)
    header = find_header(lines, {"time", "power", "id"}.__contains__, key_name=re.compile("id"))
    assert (header.number, header.delimiter) == (number, delimiter)


@pytest.mark.parametrize(
    "text",
    [
        *("2026-03-01T12:00:00", "2026-03-01T13:00+01:00", "2026/03/01 12:00:00.000"),
        *("01.03.2026 12:00", "1/3/26 12:00 PM", "Sun Mar 1 12:00:00 2026", "1 March 2026 12:00"),
        *("202603011200", "20260301T120000Z", "1772366400", "1772366400000", "46082.5"),
    ],
)
def test_spellings_of_a_time(text):
    expected = datetime(2026, 3, 1, 12, tzinfo=UTC).timestamp()
    assert TimeParser(UTC, True, "").readings(text) == (expected, expected)


def test_the_order_of_day_and_month_may_show_late():
    assert day_comes_first(["01/02/2026"] * 5000 + ["01/13/2026"]) is False
    unix_times = iter(["1772366400"] * 5000)
    assert day_comes_first(unix_times) is None
    assert next(unix_times, None), "a file without such dates is not read to its end"


@pytest.mark.parametrize(
    ("kind", "above", "whole", "cut"),
    [
        (CellKind.NAME, ["physics", "bio"], "chemistry", "phys"),
        (CellKind.RISING_ID, ["998", "999"], "1000", "10"),
        (CellKind.READING, ["78.66 W", "101.20 W"], "9.50 W", "9.5"),
        (CellKind.READING, ["100", "102"], "57", "10"),
        (CellKind.TOTAL, ["cpu=8,node=1"], "cpu=4,node=1", "cpu=4"),
    ],
)
def test_cut_cells(kind, above, whole, cut):
    assert (looks_cut(whole, above, kind), looks_cut(cut, above, kind)) == (False, True)


def items(file):
    with file:
        return list(json_items(file, "jobs", "id", 0)), file.warnings()


@pytest.mark.parametrize("block_characters", [1, 7, 1000])
@pytest.mark.parametrize(
    ("written", "value"),
    [
        ("18446744073709551615", 2**64 - 1),
        ('"a\tb\nc\x01"', "a\tb\nc\x01"),
        (r'"\\\" NaN ,] \\"', '\\" NaN ,] \\'),
        (r'"\ud83d\ude80 \udc80"', "🚀 ?"),
        ("NaN", None),
        ("[1, 2,\n]", [1, 2]),
        (json.dumps("[" * 2000 + "1" * 5000), "[" * 2000 + "1" * 5000),
    ],
    ids=lambda each: ascii(each)[:16],
)
def test_json_that_ijson_alone_would_refuse(saved, monkeypatch, block_characters, written, value):
    monkeypatch.setattr(strict_json, "_BLOCK_CHARACTERS", block_characters)
    text = f'{{"jobs": [{{"id": 1, "x": {written}}},\n{{"id": 2}}]}}'
    ((_, first), second), warnings = items(saved(text))
    assert (first["x"], second, warnings) == (value, (text.count("\n") + 1, {"id": 2}), [])


VALUES = st.recursive(
    st.none() | st.integers(-(2**64), 2**64) | st.text('"\\\n\t[],u N🚀é'),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text('"\\id'), inner, max_size=3)
    ),
    max_leaves=8,
)


@settings(max_examples=60)
@given(st.lists(VALUES, max_size=4), st.sampled_from([None, 1]), st.integers(1, 40))
def test_any_json_in_any_blocks(tmp_path_factory, jobs, indent, block_characters):
    path = tmp_path_factory.getbasetemp() / "any.json"
    path.write_text(2 * json.dumps({"meta": {"jobs": [0]}, "jobs": jobs}, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strict_json, "_BLOCK_CHARACTERS", block_characters)
        found, warnings = items(TextFile(str(path)))
    assert ([job for _, job in found], warnings) == (jobs + jobs, [])


def test_text_after_the_json_costs_no_item(saved):
    found, warnings = items(saved('{"jobs": [{"id": 1}]}\n\nsacct: error: "x [1\n'))
    assert found == [(1, {"id": 1})]
    assert warnings == ["Skipped 1 row at line 3: text follows the JSON."]


@pytest.mark.parametrize(
    ("rest", "line"),
    [
        ('{"id": 2},\n{"id" 3}]}', 3),
        ('{"id": 2}]}\n{"jobs": [', 3),
        ('{"id": "' + "x" * 300_000, 2),
        ("[" + '"x",' * 100_000 + "1]]}", 2),
        ("[" * 2000 + "]" * 2000 + "]}", 1),
        ("1" * 5000 + "]}", 1),
    ],
    ids=["damaged", "second cut off", "endless text", "huge item", "deep", "long number"],
)
def test_json_that_is_damaged_or_beyond_the_limits(saved, monkeypatch, rest, line):
    monkeypatch.setattr(strict_json, "LONGEST_VALUE_BYTES", 100_000)
    monkeypatch.setattr(json_stream, "LONGEST_VALUE_BYTES", 100_000)
    with pytest.raises(KpulseError, match=f"line {line}: the JSON is damaged or cut off"):
        items(saved('{"jobs": [{"id": 1},\n' + rest))


@pytest.mark.parametrize(
    "content",
    [
        "user,name\nmüller,grö".encode()[:-1] + b"+\n",
        "user,name\nmüller,ö ö ö".encode("utf-8-sig") + b"\xff\xff\xff\xff\xff\xff\n",
        codecs.BOM_UTF16_BE + "user,name\nmüller,cut".encode("utf-16-be")[:-1],
    ],
)
def test_a_damaged_byte_does_not_change_the_encoding(saved, content):
    with saved(content) as file:
        assert text_of(file).startswith("user,name\nmüller,")

"""A grid that fits is drawn without rich's table, which must give the same lines and styles."""

import io

from hypothesis import given, settings
from hypothesis import strategies as st
from rich.style import Style

from kempnerpulse.views.terminal.grid import REMARK, Column, Grid
from kempnerpulse.views.terminal.screen import Screen

STYLES = st.sampled_from(["", "bold", "cyan", "dim red"])
WORDS = st.lists(st.text("ab1日█", min_size=1, max_size=9), max_size=4).map(" ".join)
COLUMNS = st.builds(Column, st.sampled_from(["left", "right"]), STYLES, st.booleans())
ROWS = st.lists(st.tuples(st.lists(st.tuples(WORDS, STYLES), min_size=1), STYLES), min_size=1)


def screen_of(width):
    screen = Screen(io.StringIO())
    screen.width = width
    return screen


def drawn(lines):
    """Each line's text, and the style of each character that can be seen."""
    return [
        (
            "".join(piece.text for piece in line).rstrip(),
            [piece.style or Style() for piece in line for c in piece.text if c != " "],
        )
        for line in lines
    ]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(COLUMNS, max_size=3), COLUMNS | st.just(REMARK), ROWS, st.integers(10, 120))
def test_a_grid_looks_like_the_table_that_rich_draws(columns, last, rows, width):
    screen, grid = screen_of(width), Grid(*columns, last)
    for cells, style in rows:
        grid.add([screen.text(*cell) for cell in cells[: len(grid.columns)]], style)
    if (lines := grid.lines(screen)) is not None:
        assert drawn(lines) == drawn(screen.render_lines(grid.as_table(screen), pad=False))


def test_a_long_remark_wraps_beside_its_label_and_a_long_name_is_left_to_rich():
    screen = screen_of(20)
    remarks = Grid(Column(), REMARK)
    screen.row(remarks, "Label", "one two three four")
    assert [text for text, _ in drawn(remarks.lines(screen))] == [
        "Label  one two three",
        "       four",
    ]
    names = screen.table("Name", "Hours")
    screen.row(names, "a" * 20, "12")
    screen.show(names)
    assert screen.file.getvalue().splitlines()[1:] == ["a" * 13 + "     12", "a" * 7]


def test_a_number_that_is_cut_on_an_ascii_screen_ends_in_a_tilde():
    screen = Screen(io.TextIOWrapper(written := io.BytesIO(), "ascii"))
    screen.width = 12
    table = screen.table("CPU", "Energy", left=0)
    screen.row(table, "12345678", "12345678")
    screen.show(table)
    assert written.getvalue().splitlines()[1] == b"1234~  1234~"

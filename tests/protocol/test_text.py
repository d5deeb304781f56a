import re

import pytest

from sched_protocol.text import clip, one_line, printable


def test_characters_that_steer_a_terminal_become_visible():
    assert printable("\x1b[2J\r\x00\x7f\x9b\u202e\u2066\ud800") == r"\x1b[2J\r\x00\x7f\x9b\u202e\u2066\ud800"


def test_ordinary_text_is_unchanged():
    text = "naïve 日本語 \N{WOMAN}\u200d\N{ROCKET}\tC:\\dir\n"
    assert printable(text) == clip(text, 100) == text


def test_one_line_cannot_start_another():
    assert one_line("a\nb\r\x0b\x1c\x85\u2028c").splitlines() == [r"a\nb\r\x0b\x1c\x85\u2028c"]


def test_clipping_keeps_both_ends_and_says_how_much_was_cut():
    head, cut, tail = re.fullmatch(
        r"(a+)\[\.\.\. ([\d,]+) characters cut \.\.\.\](z+)", clip("a" * 5000 + "z" * 5000, 100)
    ).groups()
    assert len(head) + int(cut.replace(",", "")) + len(tail) == 10_000


@pytest.mark.parametrize("limit", [0, 1, 28, 29, 30, 31, 100, 1000])
def test_clipped_text_fits_and_can_be_stored(limit):
    clipped = clip("\0\udcffx" * 50, limit)
    assert len(clipped) <= limit
    assert b"\0" not in clipped.encode()

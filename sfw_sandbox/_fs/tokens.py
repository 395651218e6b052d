"""Telling a generated token from a name that a person chose, by its shape alone."""

from __future__ import annotations

_SHORTEST = 16
_SHORTEST_PREFIXED = 12
# Issuers mark their tokens so that scanners can find them.
_PREFIXES = (
    *("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_", "glpat-", "gldt-", "glrt-", "glptt-"),
    *("xoxb-", "xoxp-", "xoxa-", "xapp-", "sk-ant-", "sk-proj-", "sk_live_", "sk_test_", "whsec_"),
    *("rk_live_", "pypi-Ag", "dckr_pat_", "shpat_", "AKIA", "ASIA", "AIza", "AGE-SECRET-KEY-"),
)
# Maps each byte to its class: lower case, upper case, digit, or a space for any other.
_CLASSES = bytes(
    ord("a" if c.islower() else "A" if c.isupper() else "0" if c.isdigit() else " ")
    for c in (bytes([byte]) for byte in range(256))
)
_HEX = frozenset("0123456789abcdefABCDEF")


def is_token(word: str) -> bool:
    """`word` has no spaces. Checksums and ids have the same shape, so the caller rules them out."""
    if len(word) >= _SHORTEST_PREFIXED and word.startswith(_PREFIXES):
        return not word.startswith("ASIA") or word.isalnum()
    if len(word) < _SHORTEST or len(set(word)) < 5:
        return False
    digits = word.replace("-", "")
    if len(digits) >= 24 and _HEX.issuperset(digits) and not digits.isdigit():
        return True
    classes = word.encode(errors="replace").translate(_CLASSES)
    if sum(map(_noise, classes.split())) >= 10:
        return True
    # Some alphabets include `-` and `_`, which are then few.
    is_mixed = len(set(classes)) == 4 and classes.count(b" ") <= len(word) // 10 and "." not in word
    return is_mixed and _noise(classes.replace(b" ", b"")) >= 14


def _noise(classes: bytes) -> int:
    """How many characters of a run of letters and digits are in no word, if it is jumbled."""
    length = len(classes)
    # The fewest letters that make a word, and the longest that the pieces are on average.
    word, mean = (4, 3) if b"0" not in classes else (5, 4) if b"Aa" in classes else (9, 5)
    for pair in (b"aA", b"a0", b"A0", b"0a", b"0A"):
        classes = classes.replace(pair, pair[:1] + b" " + pair[1:])
    pieces = classes.replace(b"AAa", b"A Aa").split()
    if len(pieces) < 5 or len(pieces) * mean < length:
        return 0
    return sum(len(piece) for piece in pieces if len(piece) < word or b"a" not in piece)

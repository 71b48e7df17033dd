"""The options of a launcher, which stand before the program."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from shardlint.jobs.launches.words import Word

_LARGEST_COUNT = 1_000_000

Flags = dict[str, Word | None]  # by name, without dashes in front and with `_` for those inside


def flags_of(words: Sequence[Word], short: Collection[str] = ()) -> Flags:
    """A `short` option may have its value attached, as in `-N2`."""
    found: Flags = {}
    for word, following in zip(words, [*words[1:], None], strict=False):
        if not word.head.startswith("-"):
            continue
        name, value = word.option()
        if name[1:2] in short and word.text != name[:2]:
            name, value = name[:2], word.after(2)
        elif value is None and following and not following.head.startswith("-"):
            value = following
        found[name.lstrip("-").replace("-", "_")] = value
    return found


def text_of(word: Word | None) -> str:
    return (word and word.text) or ""


def count(text: str | None) -> int | None:
    """A number of devices, processes or hosts."""
    digits = (text or "").strip()
    is_number = digits.isascii() and digits.isdecimal() and len(digits) < 10
    return int(digits) if is_number and 0 < int(digits) <= _LARGEST_COUNT else None


def listed(text: str | None) -> int | None:
    """How many devices a list such as `0,1,2` names."""
    names = [name.strip() for name in (text or "").strip("[], ").split(",")]
    return (
        len(names) if all(n.isdecimal() or n.startswith(("GPU-", "MIG-")) for n in names) else None
    )

"""Tables in which each near miss is one replacement away from a bug."""

from textwrap import dedent


def twins(code, start, with_start, whole=None):
    """The bugs and the near misses. The programs of `with_start` all begin with `start`."""
    pairs = {
        name: (dedent(start) + dedent(text), mend) for name, (text, mend) in with_start.items()
    }
    pairs |= {name: (dedent(text), mend) for name, (text, mend) in (whole or {}).items()}
    bugs, near_misses = {}, {}
    for name, (text, (wrong, right)) in pairs.items():
        assert text.count(wrong) == 1, name
        bugs[f"{code} the twin of: {name}"] = text
        near_misses[f"{code} {name}"] = text.replace(wrong, right)
    return bugs, near_misses

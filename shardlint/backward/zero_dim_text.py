"""Which units may make a 0-d value and iterate it, going by their text alone."""

from __future__ import annotations

import re
from collections.abc import Sequence

from shardlint.backward import zero_dim
from shardlint.backward.models import arrays

_CONSUMER = (
    r"(?:\bin |[(\[ ]\*|\b(?:len|zip|list|tuple|sum|enumerate|sorted|iter|extend|map|set)"
    r"\((?:[^()\n]*,)?\s*)"
)
_ONE_ARGUMENT = r"\((?:[^,()\n=]|\([^()\n]*\))*(?:(?:, dtype)?(?<=dtype)=[\w.]+)?(?<![(-]\d)\)"
_PRODUCER = re.compile(
    rf"\.(?:(?:(?P<squeezed>squeeze)|(?<!self\.)norm|{'|'.join(arrays.REDUCTIONS)}){_ONE_ARGUMENT}"
    r"|(?:\w*cross_entropy|\w+_loss)\([^=\n]*\))"
    r"(?=(?:\.\w+\(\))*(?:[,):][^\n]*)? *$)"
    r"|\b(?:(?P<array>array|asarray|asanyarray)|(?P<tensor>tensor|as_tensor))\((?![\[\n])",
    re.MULTILINE,
)
_OF_AN_ITERATOR = re.compile(
    r"array\((?:(?:zip|map|filter|set|reversed)\(|[\w.]+\.(?:values|keys|items)\(\)\)"
    r"|[^\[\n]* for )"
)
_ITERATED = re.compile(rf"{_CONSUMER}[\w.]*$|^for |^[\w.*]+, [\w.,* ]+=|\.extend\(| \+= ")
_IN_A_CALL = re.compile(r"(?:^|\)|[(,] ?[\w.]*)$")
_CONSUMED = re.compile(rf"(?:{_CONSUMER}|, \w+ = | \+= |\bzip\([^)]*)$")
_WHOLE_VALUE = re.compile(r"(?![\w\[(]|\.(?!tolist|cpu|detach|numpy|clamp))")
_OF_A_NAME = re.compile(r"[a-z_]\w*[,)]")
_NAMED = re.compile(r"return\b ?|([\w.]+)(?::[^=]+)? = ")
_HANDED_ON = re.compile(
    r"(?<![\w.])(?!(?:abs|bool|dict|float|int|isinstance|max|min|print|range|round|str)\()"
    r"\w+\((?:(?:[^()\n]|\([^()\n]*\))*, )?(?:\w+=)?[\w.]*$"
)
_EVERYDAY = {
    "squeeze",
    *zero_dim.REDUCERS,
    *(name.rpartition(".")[2] for name in arrays.CONVERSIONS),
}


def worth_parsing(code: str, words: Sequence[str]) -> bool:
    """Whether an everyday operation's result is iterated here, or leaves the function."""
    if not _EVERYDAY.issuperset(words) or _OF_AN_ITERATOR.search(code):
        return True
    is_method = code[:1].isspace()
    for made in _PRODUCER.finditer(code):
        before = code[code.rfind("\n", 0, made.start()) + 1 : made.start()].strip()
        if " += " in before and not made["squeezed"]:
            continue
        if _ITERATED.search(before) or (made["squeezed"] and _IN_A_CALL.search(before)):
            return True
        is_reduced = not (made["array"] or made["tensor"])
        may_be_passed = is_reduced and (made["squeezed"] or not is_method)
        if may_be_passed and _HANDED_ON.search(before[-120:]):
            return True
        target = _NAMED.match(before)
        is_whole = target and re.fullmatch(r"[\w.]*", before[target.end() :])
        if not target or ((made["array"] or made["tensor"]) and not is_whole):
            continue
        # What a layer reduces and returns is a loss, and there are thousands of them.
        is_setting = made["tensor"] and _OF_A_NAME.match(code, made.end()) and "self." in before
        may_leave = made["array"] or made["squeezed"] or is_setting or not is_method
        if may_leave and (not target[1] or "." in target[1]):
            return True
        if target[1] and _is_used(code, target[1], made.end(), bool(may_leave)):
            return True
        if target[1] and may_be_passed and _is_handed_on(code, target[1], made.end()):
            return True
    return False


def _is_used(code: str, name: str, start: int, may_leave: bool) -> bool:
    """Whether a variable is iterated further down, or listed, or returned if that counts."""
    while (start := code.find(name, start + 1)) > 0:
        before = code[max(start - 120, 0) : start]
        if _WHOLE_VALUE.match(code, start + len(name)):
            is_listed = code.startswith(".", start + len(name))
            if is_listed or _CONSUMED.search(before) or (may_leave and before.endswith("return ")):
                return True
    return False


def _is_handed_on(code: str, name: str, start: int) -> bool:
    """Whether a variable is an argument of what may be one of the project's functions."""
    uses = re.finditer(rf"(?<![\w.]){re.escape(name)}(?:\.\w+\(\))*[,)]", code[start:])
    return any(_HANDED_ON.search(code[: start + use.start()][-120:]) for use in uses)

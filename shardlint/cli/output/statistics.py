"""How many findings each rule has."""

from __future__ import annotations

from collections import Counter

from shardlint.cli.output.json import document
from shardlint.cli.output.streams import SEVERITY_STYLES, Line
from shardlint.engine.report import Fixable, Report


def render(report: Report, *, as_json: bool) -> list[Line]:
    counts = Counter(finding.code for finding in report.findings)
    fixable = Counter(f.code for f in report.findings if report.fixable[f] is Fixable.YES)
    latent = Counter(finding.code for finding in report.listed if finding.latent)
    rules = [report.rules[code] for code in sorted(counts | latent, key=lambda c: (-counts[c], c))]
    if as_json:
        return document(
            [
                {
                    "code": r.code,
                    "name": r.name,
                    "count": counts[r.code],
                    "fixable": fixable[r.code],
                    **({"latent": latent[r.code]} if report.lists_latent else {}),
                }
                for r in rules
            ]
        )
    width = len(str(max(counts.values(), default=0)))
    return [
        [
            (f"{counts[rule.code]:>{width}}  ", "bold"),
            (rule.code, SEVERITY_STYLES[rule.severity]),
            ("  [*] " if fixable[rule.code] else "  [ ] ", "cyan"),
            (rule.name, ""),
            (f" ({latent[rule.code]} latent)" if latent[rule.code] else "", "dim"),
        ]
        for rule in rules
    ]

"""A linter for the bugs that hide on one device and appear on many."""

# Nothing is imported up front: under `python -m shardlint` this file runs while the linted
# folder is still on sys.path, where a `typing.py` or `token.py` of the user's would be run.
TYPE_CHECKING = False

__all__ = ["Edit", "Finding", "Fix", "Location", "Related", "check"]

if TYPE_CHECKING:
    from shardlint.api import check
    from shardlint.findings import Edit, Finding, Fix, Location, Related
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'shardlint' has no attribute {name!r}")
        from shardlint import api, findings

        return getattr(api if name == "check" else findings, name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

"""Bugs and near misses: segments behind a class of the project's, and in helpers far away."""

from .twins import twins

_OWN_CLASS = """
    import mmap
    from multiprocessing.shared_memory import SharedMemory
    class Untracked(SharedMemory):
        def __init__(self, name=None, create=False, size=0):
            self._mmap = mmap.mmap(open_by_hand(name, create), size)
"""
BUGS, NEAR_MISSES = twins(
    "SHL501",
    _OWN_CLASS,
    {
        "an heir that opens by hand, and whose size is compared": (
            """
            def table(name, rows):
                try:
                    segment = Untracked(name, create=True, size=8 * rows)
                except FileExistsError:
                    segment = Untracked(name)
                assert rows > 0
                return segment, np.ndarray((rows,), buffer=segment.buf)
            """,
            ("rows > 0", "segment.size >= 8 * rows"),
        ),
        "a reader that is told the sizes": (
            """
            import registry
            def read(rows):
                try:
                    segment = Untracked("weights")
                except FileNotFoundError:
                    return None
                return np.ndarray(rows, buffer=segment.buf).copy()
            """,
            ("ndarray(rows,", "ndarray(registry.lookup().rows,"),
        ),
    },
)

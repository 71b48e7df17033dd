"""Bugs and near misses: shared memory."""

BUGS = {
    "SHL501 frombuffer with a count": """
        def total(name, n):
            try:
                shm = SharedMemory(name, True, n * 4)
            except OSError:
                shm = SharedMemory(name, False, n * 4)
            result = np.frombuffer(shm.buf, np.float32, count=n).sum()
            shm.unlink()
            return result
    """,
    "SHL501 subclass views what its base opened": """
        from base import Block
        class Grid(Block):
            def total(self, rows):
                return np.ndarray((rows, 4), dtype="f4", buffer=self.shm.buf).sum()
        # base.py
        class Block:
            def __init__(self, name, size):
                try:
                    self.shm = SharedMemory(name=name, create=True, size=size)
                except FileExistsError:
                    self.shm = SharedMemory(name=name)
            def free(self):
                self.shm.unlink()
    """,
    "SHL501 suppressed creation": """
        import contextlib
        def counters(name):
            with contextlib.suppress(FileExistsError):
                SharedMemory(name, create=True, size=800)
            shm = SharedMemory(name)
            print(np.ndarray((100,), np.int64, shm.buf).sum())
            shm.unlink()
    """,
    "SHL501 size is only logged": """
        def total(name, shape, size):
            try:
                shm = SharedMemory(name=name)
                print("reusing", shm.size, "bytes")
            except FileNotFoundError:
                shm = SharedMemory(name=name, create=True, size=size)
            result = np.ndarray(shape, buffer=shm.buf).sum()
            shm.unlink()
            return result
    """,
    "SHL501 failed create ignored": """
        def total(name, n):
            try:
                SharedMemory(name, create=True, size=n * 8)
            except FileExistsError:
                pass
            shm = SharedMemory(name)
            result = np.ndarray((n,), buffer=shm.buf).sum()
            shm.unlink()
            return result
    """,
    "SHL501 a context manager yields a reused segment": """
        import contextlib
        @contextlib.contextmanager
        def segment(name, size):
            try:
                shm = SharedMemory(name, True, size)
            except OSError:
                shm = SharedMemory(name, False)
            try:
                yield shm
            finally:
                shm.unlink()
        def total(n):
            with segment("totals", 4 * n) as shm:
                return float(np.frombuffer(shm.buf, dtype=np.float32, count=n).sum())
    """,
    "SHL501 segments in a dictionary by field": """
        class Rollouts:
            def __init__(self, shapes):
                self.blocks, self.arrays = {}, {}
                for key, shape in shapes.items():
                    try:
                        self.blocks[key] = SharedMemory(key, True, int(np.prod(shape)) * 8)
                    except FileExistsError:
                        self.blocks[key] = SharedMemory(key)
                    self.arrays[key] = np.ndarray(shape, buffer=self.blocks[key].buf)
            def close(self):
                for block in self.blocks.values():
                    block.unlink()
    """,
    "SHL501 a wrapper class exposes the buffer": """
        from shared import Memory
        class Counters:
            def __init__(self, name, n):
                self.memory = Memory(name, n * 8)
                self.values = np.ndarray(n, buffer=self.memory.buf, dtype=np.int64)
        # shared/__init__.py
        from shared.memory import Memory
        # shared/memory.py
        import atexit
        from multiprocessing.shared_memory import SharedMemory as Builtin
        class Memory:
            def __init__(self, name, size):
                try:
                    shm = Builtin(name, True, size)
                    atexit.register(shm.unlink)
                except FileExistsError:
                    shm = Builtin(name, False, size)
                self.shm = shm
            @property
            def buf(self):
                return self.shm.buf
    """,
    "SHL501 torch view reshaped": """
        def total(name, rows):
            try:
                shm = SharedMemory(name, create=True, size=rows * 16)
            except FileExistsError:
                shm = SharedMemory(name)
            result = torch.frombuffer(shm.buf, dtype=torch.float32).view(rows, 4).sum()
            shm.unlink()
            return result
    """,
    "SHL501 a helper is told to create, and then not to": """
        def segment(name, size, create):
            return SharedMemory(name, create=create, size=size)
        def table(name, rows):
            try:
                shm = segment(name, rows * 8, True)
            except FileExistsError:
                shm = segment(name, rows * 8, False)
            return shm, np.ndarray((rows,), np.int64, buffer=shm.buf)
    """,
    "SHL501 created only if its file is missing": """
        def table(name, rows):
            shm = SharedMemory(name, create=not os.path.exists("/dev/shm/" + name), size=rows * 8)
            return shm, np.ndarray((rows,), np.int64, buffer=shm.buf)
    """,
    "SHL502 list of segments only closed": """
        def run(n):
            blocks = [SharedMemory(create=True, size=64) for _ in range(n)]
            for block in blocks:
                block.close()
    """,
    "SHL502 closing does not unlink": """
        from contextlib import closing
        def run(payload):
            with closing(SharedMemory(create=True, size=len(payload))) as shm:
                shm.buf[:] = payload
    """,
    "SHL502 atexit only closes": """
        import atexit
        shm = SharedMemory("board", True, 1024)
        atexit.register(shm.close)
    """,
    "SHL502 only a file is unlinked": """
        class Store:
            def __init__(self, lock_path):
                self.lock_path = lock_path
                self.shm = SharedMemory(create=True, size=64)
            def __del__(self):
                self.shm.close()
                os.unlink(self.lock_path)
    """,
    "SHL502 only a lock file is unlinked": """
        from pathlib import Path
        class Store:
            def __init__(self, size):
                self.lock = Path("store.lock")
                self.shm = SharedMemory(create=True, size=size)
            def close(self):
                self.shm.close()
                self.lock.unlink()
    """,
    "SHL502 the name goes through a queue to a consumer that closes": """
        def produce(queue, payload):
            shm = SharedMemory(create=True, size=len(payload))
            shm.buf[:] = payload
            queue.put(shm.name)
            shm.close()
        def consume(queue):
            shm = SharedMemory(name=queue.get())
            payload = bytes(shm.buf)
            shm.close()
            return payload
    """,
    "SHL502 one of two segments is forgotten": """
        class Buffers:
            def __init__(self):
                self.obs = SharedMemory(create=True, size=64)
                self.act = SharedMemory(create=True, size=64)
            def close(self):
                self.obs.close()
                self.act.close()
                self.obs.unlink()
    """,
    "SHL502 made by a factory and closed by its caller": """
        from blocks import allocate
        block = allocate(64)
        try:
            block.buf[0] = 1
        finally:
            block.close()
        # blocks.py
        def allocate(size):
            return SharedMemory(create=True, size=size)
    """,
    "SHL502 workers attach and close": """
        import multiprocessing
        def work(name):
            shm = SharedMemory(name)
            shm.buf[0] = 1
            shm.close()
        def main():
            shm = SharedMemory(create=True, size=64)
            with multiprocessing.Pool(2) as pool:
                pool.map(work, [shm.name] * 2)
            shm.close()
    """,
    "SHL503 view of a temporary handle": """
        def read(name):
            return np.ndarray((4,), buffer=SharedMemory(name).buf)
        print(read("board")[0])
    """,
    "SHL503 a spawned process object holds the view": """
        import multiprocessing
        class Worker(multiprocessing.Process):
            def __init__(self, name):
                self.segment = SharedMemory(name)
                self.rows = np.ndarray((4,), np.float32, buffer=self.segment.buf)
        multiprocessing.set_start_method("spawn")
    """,
    "SHL501 a helper says that the segment is there": """
        def is_there(name):
            try:
                SharedMemory(name).close()
                return True
            except FileNotFoundError:
                return False
        def table(name, rows):
            shm = SharedMemory(name) if is_there(name) else SharedMemory(name, True, rows * 8)
            return shm, np.ndarray((rows,), buffer=shm.buf)
    """,
    "SHL501 an heir of the segment's class": """
        from multiprocessing import shared_memory
        class Quiet(shared_memory.SharedMemory):
            def __del__(self):
                pass
        def table(name, rows):
            try:
                shm = Quiet(name, create=True, size=rows * 8)
            except FileExistsError:
                shm = Quiet(name)
            return shm, np.ndarray((rows,), buffer=shm.buf)
    """,
    "SHL502 a helper unlinks what is declared as a path": """
        from pathlib import Path
        def discard(it: Path):
            it.unlink()
        shm = SharedMemory(create=True, size=64)
    """,
    "SHL502 only the child has the handle that the parent would unlink": """
        import multiprocessing
        class Staging:
            memory = None
            def write(self):
                self.memory = SharedMemory("stage", create=True, size=8)
            def discard(self):
                if self.memory is not None:
                    self.memory.unlink()
        staging = Staging()
        multiprocessing.Process(target=staging.write).start()
        staging.discard()
    """,
    "SHL503 a helper closes the handle before the view is read": """
        def release(handle):
            handle.close()
        def total(name):
            shm = SharedMemory(name)
            values = np.ndarray((4,), buffer=shm.buf)
            release(shm)
            return float(values.sum())
    """,
    "SHL503 a tensor outlives its handle": """
        def table(name):
            shm = SharedMemory(name)
            return torch.frombuffer(shm.buf, dtype=torch.float32)
    """,
    "SHL503 views are gathered in a dictionary and their handles dropped": """
        def attach(names):
            arrays = {}
            for name in names:
                shm = SharedMemory(name)
                arrays[name] = np.ndarray((4,), buffer=shm.buf)
            return arrays
    """,
}

NEAR_MISSES = {
    "SHL501 length checked by a helper": """
        def require(segment, size):
            if len(segment.buf) < size:
                raise RuntimeError("stale")
        def total(name, n):
            try:
                shm = SharedMemory(name, create=True, size=n * 8)
            except FileExistsError:
                shm = SharedMemory(name)
            require(shm, n * 8)
            result = np.ndarray((n,), buffer=shm.buf).sum()
            shm.unlink()
            return result
    """,
    "SHL501 stale segment replaced": """
        def total(name, n):
            try:
                shm = SharedMemory(name, create=True, size=n * 8)
            except FileExistsError:
                shm = SharedMemory(name)
                shm.unlink()
                shm = SharedMemory(name, create=True, size=n * 8)
            result = np.ndarray((n,), buffer=shm.buf).sum()
            shm.unlink()
            return result
    """,
    "SHL501 shape taken from the segment": """
        def total(name):
            try:
                shm = SharedMemory(name, create=True, size=800)
            except FileExistsError:
                shm = SharedMemory(name)
            result = np.ndarray((shm.size // 8,), buffer=shm.buf).sum()
            shm.unlink()
            return result
    """,
    "SHL501 frombuffer without a count": """
        def total(name):
            try:
                shm = SharedMemory(name, create=True, size=800)
            except FileExistsError:
                shm = SharedMemory(name)
            result = np.frombuffer(shm.buf, np.uint8).sum()
            shm.unlink()
            return result
    """,
    "SHL501 a leftover is removed and made afresh": """
        def fresh(name, n):
            try:
                shm = SharedMemory(name, create=True, size=n * 8)
            except FileExistsError:
                shm = SharedMemory(name)
                shm.close()
                shm.unlink()
                shm = SharedMemory(name, create=True, size=n * 8)
            total = np.ndarray((n,), buffer=shm.buf).sum()
            shm.unlink()
            return total
    """,
    "SHL501 the local leader creates and the others attach": """
        def total(name, n, local_rank):
            if local_rank == 0:
                shm = SharedMemory(name, create=True, size=n * 8)
            dist.barrier()
            if local_rank != 0:
                shm = SharedMemory(name)
            result = np.ndarray((n,), buffer=shm.buf).sum()
            dist.barrier()
            if local_rank == 0:
                shm.unlink()
            return result
    """,
    "SHL501 a method validates the segment": """
        class Block:
            def __init__(self, name, n):
                self.nbytes = n * 8
                try:
                    self.shm = SharedMemory(name, create=True, size=self.nbytes)
                except FileExistsError:
                    self.shm = SharedMemory(name)
                if not self.fits():
                    raise RuntimeError("stale")
                self.values = np.ndarray((n,), buffer=self.shm.buf)
            def fits(self):
                return self.shm.buf.nbytes >= self.nbytes
            def close(self):
                self.shm.unlink()
    """,
    "SHL501 size asserted in a constructor": """
        class Board:
            def __init__(self, name, n):
                try:
                    self.shm = SharedMemory(name, create=True, size=n * 8)
                except FileExistsError:
                    self.shm = SharedMemory(name)
                    assert self.shm.size >= n * 8
                self.values = np.ndarray((n,), buffer=self.shm.buf)
            def free(self):
                self.shm.unlink()
    """,
    "SHL501 worker waits for its parent": """
        import time
        def total(name, n):
            while True:
                try:
                    shm = SharedMemory(name)
                    break
                except FileNotFoundError:
                    time.sleep(0.1)
            return np.ndarray((n,), buffer=shm.buf).sum()
    """,
    "SHL501 the view's TypeError is handled": """
        def total(name, n):
            try:
                shm = SharedMemory(name, create=True, size=n * 8)
            except FileExistsError:
                shm = SharedMemory(name)
            try:
                return np.ndarray((n,), buffer=shm.buf).sum()
            except TypeError:
                return 0.0
            finally:
                shm.unlink()
    """,
    "SHL501 another caller of the helper tolerates a missing segment": """
        def segment(name, create):
            return SharedMemory(name, create=create)
        def is_taken(name):
            try:
                segment(name, False).close()
            except FileNotFoundError:
                return False
            return True
        def read(name, rows):
            shm = segment(name, False)
            return np.ndarray((rows,), np.int64, buffer=shm.buf).sum()
    """,
    "SHL502 exit stack": """
        import contextlib
        with contextlib.ExitStack() as stack:
            shm = SharedMemory(create=True, size=64)
            stack.callback(shm.unlink)
    """,
    "SHL502 registry emptied elsewhere": """
        SEGMENTS = {}
        def allocate(key):
            SEGMENTS[key] = SharedMemory(create=True, size=64)
        def release():
            while SEGMENTS:
                _, segment = SEGMENTS.popitem()
                segment.unlink()
    """,
    "SHL502 weakref finalizer": """
        import weakref
        def free(segment):
            segment.close()
            segment.unlink()
        class Store:
            def __init__(self):
                self.shm = SharedMemory(create=True, size=64)
                weakref.finalize(self, free, self.shm)
    """,
    "SHL502 generator context manager": """
        from contextlib import contextmanager
        @contextmanager
        def scratch(size):
            shm = SharedMemory(create=True, size=size)
            try:
                yield shm
            finally:
                shm.unlink()
    """,
    "SHL502 handed to a library": """
        import pools
        pools.adopt(SharedMemory(create=True, size=64))
    """,
    "SHL502 a registry is drained at exit": """
        from registry import track
        def publish(size):
            return track(SharedMemory(create=True, size=size)).name
        # registry.py
        import atexit
        _OPEN = {}
        def track(shm):
            _OPEN.setdefault(shm.name, shm)
            return shm
        @atexit.register
        def _drain():
            while _OPEN:
                _, shm = _OPEN.popitem()
                shm.unlink()
    """,
    "SHL502 the consumer of a returned name unlinks": """
        from concurrent.futures import ProcessPoolExecutor
        def produce(payload):
            shm = SharedMemory(create=True, size=len(payload))
            shm.buf[:] = payload
            shm.close()
            return {"name": shm.name, "size": len(payload)}
        def collect(payloads):
            with ProcessPoolExecutor() as pool:
                for ticket in pool.map(produce, payloads):
                    block = SharedMemory(ticket["name"])
                    yield bytes(block.buf)
                    block.unlink()
    """,
    "SHL502 unlinked by name elsewhere": """
        NAME = "board"
        def start():
            SharedMemory(NAME, create=True, size=64).close()
        def stop():
            SharedMemory(NAME).unlink()
    """,
    "SHL502 unlinked by a loop over bound methods": """
        def run():
            shm = SharedMemory(create=True, size=64)
            for release in (shm.close, shm.unlink):
                release()
    """,
    "SHL502 a subclass unlinks": """
        from base import Block
        class Owned(Block):
            def __exit__(self, *error):
                self.shm.unlink()
        # base.py
        class Block:
            def __init__(self):
                self.shm = SharedMemory(create=True, size=64)
    """,
    "SHL502 a module's list is unlinked at exit": """
        _OWNED = []
        def make(size):
            shm = SharedMemory(create=True, size=size)
            _OWNED.append(shm)
            return shm.name
        def release():
            for each in _OWNED:
                each.unlink()
    """,
    "SHL502 an object's dict is unlinked on close": """
        class Pool:
            def __init__(self):
                self._blocks = {}
            def make(self, key, size):
                self._blocks[key] = SharedMemory(create=True, size=size)
            def close(self):
                for block in self._blocks.values():
                    block.unlink()
    """,
    "SHL502 an enclosing function's list is unlinked": """
        def main():
            owned = []
            def make(size):
                shm = SharedMemory(create=True, size=size)
                owned.append(shm)
            make(8)
            for each in owned:
                each.unlink()
    """,
    "SHL503 copied before the handle closes": """
        def read(name):
            shm = SharedMemory(name)
            values = np.ndarray((4,), buffer=shm.buf).copy()
            shm.close()
            return values
    """,
    "SHL502 an heir of the segment's class is unlinked": """
        from multiprocessing import shared_memory
        class Quiet(shared_memory.SharedMemory):
            pass
        shm = Quiet(create=True, size=64)
        shm.unlink()
    """,
    "SHL502 its file is removed": """
        shm = SharedMemory("board", create=True, size=64)
        def clean(name):
            os.remove(f"/dev/shm/{name}")
    """,
    "SHL503 the handle is closed at exit": """
        import atexit
        def total(name):
            shm = SharedMemory(name)
            values = np.ndarray((4,), buffer=shm.buf)
            atexit.register(shm.close)
            return values
        print(total("board").sum())
    """,
    "SHL503 a context manager lends the view": """
        import contextlib
        @contextlib.contextmanager
        def table(name):
            shm = SharedMemory(name)
            try:
                yield np.ndarray((4,), buffer=shm.buf)
            finally:
                shm.close()
        with table("board") as values:
            print(values.sum())
    """,
    "SHL503 an heir of the segment's class is kept with the view": """
        from multiprocessing import shared_memory
        class Quiet(shared_memory.SharedMemory):
            pass
        def table(name):
            shm = Quiet(name)
            return shm, np.ndarray((4,), buffer=shm.buf)
    """,
    "SHL503 a wrapper that holds the handle makes the view": """
        class Block:
            def __init__(self, name):
                self.shm = SharedMemory(name)
                self.values = np.ndarray((4,), buffer=self.shm.buf)
        print(Block("board").values.shape)
    """,
}

"""Settings for a process that only runs a command. Each saves a tenth of a second or more."""

import gc
import os
import sys


class _WithoutPandas:
    """Arrow and the engine import pandas wherever it is installed. No command needs it."""

    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("The commands run without pandas.", name=name)


def start_quickly() -> None:
    sys.meta_path.insert(0, _WithoutPandas())
    # NumPy would start threads for linear algebra, which spin while they wait.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Arrow's own allocator keeps giving huge pages back and clearing new ones.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Imports and rows make many objects, and reference counting frees nearly all of them.
    gc.set_threshold(50_000)

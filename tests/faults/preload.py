"""What the workers' parent imports, so that a killed worker is back in a moment.

A child that is forked after `import chdb` hangs, so the engine is left for `load_engine`.
"""

import importlib
import sys
from types import ModuleType

sys.modules["chdb"] = ModuleType("chdb")
for _module in (
    "pandas",
    "time_machine",
    "tallystream.cli",
    "tallystream.ingest.avro.decode",
    "tallystream.ingest.avro.registry",
    "tallystream.ingest.kafka.dead_letters",
    "tallystream.ingest.postgres",
    "tallystream.runner.service",
    "tallystream.store.cluster",
    "tests.faults.worker",
):
    importlib.import_module(_module)


def load_engine():
    del sys.modules["chdb"]
    sys.modules["tallystream.store.engine"].chdb = importlib.import_module("chdb")

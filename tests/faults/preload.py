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
    "tallystream.formats.avro.decode",
    "tallystream.formats.avro.registry",
    "tallystream.sources.kafka.dead_letters",
    "tallystream.dimensions.postgres",
    "tallystream.runtime.service",
    "tallystream.clickhouse.cluster",
    "tests.faults.worker",
):
    importlib.import_module(_module)


def load_engine():
    del sys.modules["chdb"]
    sys.modules["tallystream.clickhouse.engine"].chdb = importlib.import_module("chdb")

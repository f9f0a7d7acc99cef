"""A store of format 1, written by commit 4ef6100. `make.py` says what it holds."""

import shutil
import tarfile
from pathlib import Path

HERE = Path(__file__).parent
ARCHIVE = HERE / "project.tar.xz"
BACKUP = HERE / "backup.zip"
ANSWERS = HERE / "answers.json"


def unpack(folder, *, store=True):
    """Fills a folder with the project file, the files that were loaded, and `.tallystream`.

    Reading needs no service. For `audit`, `load` and `run`, see `inputs.use_services`.
    `audit` passes once `inputs.HALF_LOADED` has been loaded to its end.
    With `store=False`, the project is ready for `store restore` of `BACKUP`.
    """
    with tarfile.open(ARCHIVE) as archive:
        members = [each for each in archive if store or not each.name.startswith(".tallystream")]
        archive.extractall(folder, members, filter="data")
    shutil.copy(HERE / "tallystream.yaml", folder)
    return folder

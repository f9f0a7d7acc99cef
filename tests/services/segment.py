"""Segment's own SDKs, each in a folder of its own, since the Python one needs an older dateutil."""

import shutil
import subprocess
import sys

from scripts.kafka import CACHE
from tests.services import need

PYTHON_SDK, NODE_SDK = "segment-analytics-python==2.4.0", "@segment/analytics-node@3.1.0"


def python_command(script):
    """Installs the SDK on first use."""
    need(shutil.which("uv"), "needs uv, to install Segment's Python SDK")
    install = ["uv", "pip", "install", "--quiet", "--python", sys.executable, "--target"]
    folder = _installed("segment-python", install, PYTHON_SDK)
    return [
        sys.executable,
        "-I",
        "-S",
        "-c",
        f"import sys; sys.path += [{str(folder)!r}]\n{script}",
    ]


def node_command(script):
    """The script has the SDK's class as `Analytics`."""
    need(shutil.which("npm"), "needs Node and npm, for Segment's Node SDK")
    folder = _installed("segment-node", ["npm", "install", "--silent", "--prefix"], NODE_SDK)
    package = str(folder / "node_modules" / "@segment" / "analytics-node")
    return ["node", "-e", f"const {{ Analytics }} = require({package!r});\n{script}"]


def _installed(name, install, package):
    folder = CACHE / name
    done = folder / "installed"
    if not done.exists() or done.read_text() != package:
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        subprocess.run([*install, folder, package], check=True)
        done.write_text(package)
    return folder

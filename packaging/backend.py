"""Builds a wheel that puts what `tresse install` lays out into a Python environment: `pip wheel .` or `pip install .`."""

import json
import os
import platform
import shutil
import subprocess
import tempfile
from pathlib import Path

from wheel.wheelfile import WheelFile

ROOT = Path(__file__).resolve().parent.parent


def lay_out(prefix: Path) -> str:
    """Returns the version."""
    build = ["cargo", "build", "--release", "--locked", "--package", "tresse-cli", "--message-format", "json-render-diagnostics"]
    messages = map(json.loads, subprocess.check_output(build, cwd=ROOT).splitlines())
    command = [message["executable"] for message in messages if message.get("executable")][-1]
    subprocess.run([command, "install", prefix], check=True)

    # A wheel holds no links, so the command's other names become scripts.
    for alias in filter(Path.is_symlink, list((prefix / "bin").iterdir())):
        alias.unlink()
        alias.write_text(f'#!/bin/sh\nexec "$(dirname "$(readlink -f "$0")")/tresse" {alias.name} "$@"\n')
        alias.chmod(0o755)
    # With no launcher, mpi4py's wheel looks for an MPI by this name in its environment.
    shutil.copy(prefix / "lib/tresse/libmpi.so.12", prefix / "lib")
    return subprocess.check_output([command, "--version"], text=True).split()[-1]


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: object = None) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        prefix = Path(scratch)
        version, tag = lay_out(prefix), f"py3-none-linux_{platform.machine()}"
        name = f"tresse-{version}-{tag}.whl"
        with WheelFile(os.path.join(wheel_directory, name), "w") as wheel:
            for path in sorted(filter(Path.is_file, prefix.rglob("*"))):
                place = f"scripts/{path.name}" if path.parent == prefix / "bin" else f"data/{path.relative_to(prefix)}"
                wheel.write(str(path), f"tresse-{version}.data/{place}")
            about = f"Name: tresse\nVersion: {version}\nSummary: An MPI library\nLicense: MIT OR Apache-2.0\n"
            kind = f"Wheel-Version: 1.0\nGenerator: tresse\nRoot-Is-Purelib: false\nTag: {tag}\n"
            wheel.writestr(f"tresse-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\n{about}")
            wheel.writestr(f"tresse-{version}.dist-info/WHEEL", kind)
            for licence in ROOT.glob("LICENSE-*"):
                wheel.write(str(licence), f"tresse-{version}.dist-info/{licence.name}")
    return name

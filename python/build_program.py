"""The wheel's build hook: what `make install` puts under a prefix, pip puts under its own."""

import subprocess
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class ProgramHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.stage = TemporaryDirectory()
        prefix = Path(self.stage.name)
        # Only the compiler's packages are set up, since pip brings Jinja2.
        for goal in (["all"], ["install", "SETUP=0", "DESTDIR=", f"PREFIX={prefix}"]):
            subprocess.run(["make", "--no-print-directory", *goal], cwd=self.root, check=True)
        build_data["shared_scripts"][str(prefix / "bin")] = ""
        build_data["shared_data"][str(prefix / "share")] = "share"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.stage.cleanup()

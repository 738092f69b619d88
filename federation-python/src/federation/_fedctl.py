"""Finds the `fedctl` that came with this package."""

import os
import shutil
from importlib import metadata

from ._errors import ConfigError

VERSION = "0.2.0"


def find_fedctl() -> str:
    """The wheel's own comes first, since its folder need not be on the PATH."""
    try:
        files = metadata.files("federation-sdk") or []
    except metadata.PackageNotFoundError:
        files = []
    own = (str(file.locate()) for file in files if file.name == "fedctl")
    found = os.environ.get("FEDERATION_FEDCTL") or next(own, None) or "fedctl"
    if path := shutil.which(found):
        return path
    raise ConfigError(f"cannot run {found}: install the federation-sdk wheel, which carries it")


def expect_version(version: object) -> None:
    if version != VERSION:
        raise ConfigError(
            f"fedctl is of version {version or 'unknown'}, and this package of {VERSION}: "
            "use the fedctl that came with the package"
        )

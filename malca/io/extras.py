"""Optional dependencies."""

import importlib
from types import ModuleType


def require(module: str, package: str) -> ModuleType:
    """Import `module`, or raise an ImportError with the command that installs `package`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(f'{module} is needed for this. Install it with: pip install "{package}"') from error

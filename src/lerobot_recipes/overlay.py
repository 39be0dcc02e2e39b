"""Serve this package's `lerobot.*` modules ahead of the installed ones.

Every Python start-up in the environment runs `install`, so nothing is imported until LeRobot is.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import CodeType, ModuleType
    from typing import Any

DISABLE = "LEROBOT_RECIPES_DISABLE"
SUPPORTED = ">=0.7.1,<0.8"
PROCESSORS = "lerobot.processor"
TRAIN_SCRIPT = "lerobot.scripts.lerobot_train"


def install() -> None:
    """Put the finder first, once."""
    if os.environ.get(DISABLE, "").lower() in ("", "0", "false") and FINDER not in sys.meta_path:
        sys.meta_path.insert(0, FINDER)


def require() -> None:
    """Raise unless the overlay serves its modules."""
    if FINDER not in sys.meta_path or not FINDER.supported():
        raise ImportError(
            f"lerobot-recipes is not attached to LeRobot. It must be installed with pip or uv, "
            f"beside lerobot{SUPPORTED}, and {DISABLE} must be unset."
        )


class _Finder:
    def __init__(self) -> None:
        self._supported: bool | None = None
        package = os.path.dirname(__file__)
        in_wheel = os.path.join(package, "_tree", "src")
        self._tree = in_wheel if os.path.isdir(in_wheel) else os.path.dirname(package)

    def supported(self) -> bool:
        if self._supported is None:
            from importlib.metadata import version

            from packaging.specifiers import SpecifierSet

            found = version("lerobot")
            self._supported = SpecifierSet(SUPPORTED).contains(found, prereleases=True)
            if not self._supported:
                print(
                    f"lerobot-recipes is switched off: it needs lerobot{SUPPORTED} and found {found}. "
                    f"Run `pip install 'lerobot{SUPPORTED}'`, or uninstall lerobot-recipes.",
                    file=sys.stderr,
                )
        return self._supported

    def find_spec(
        self, name: str, path: "Sequence[str] | None" = None, target: "ModuleType | None" = None
    ) -> "ModuleSpec | None":
        if not name.startswith("lerobot."):
            return None
        from importlib.machinery import PathFinder
        from importlib.util import spec_from_file_location

        ours = os.path.join(self._tree, *name.split(".")) + ".py"
        if os.path.isfile(ours) and self.supported():
            return spec_from_file_location(name, ours)
        if name in (PROCESSORS, TRAIN_SCRIPT) and self.supported() and (spec := PathFinder.find_spec(name, path)):
            spec.loader = _Extender(spec.loader)  # type: ignore[assignment]
            return spec
        return None


class _Extender:
    """Load one of stock's modules, then add to it."""

    def __init__(self, stock: "Any") -> None:
        self._stock = stock

    def __getattr__(self, name: str) -> "Any":
        return getattr(self._stock, name)

    def exec_module(self, module: "ModuleType") -> None:
        self._stock.exec_module(module)
        if module.__name__ == PROCESSORS:
            __import__(f"{PROCESSORS}.render_messages")  # Registers our step, so that saved pipelines load.
        else:
            from .training import attach

            attach(module)

    def get_code(self, name: str) -> "CodeType":
        """`python -m` runs this code and never calls `exec_module`, so send it through an import."""
        return compile(f"if __name__ == '__main__':\n    from {name} import main\n    main()", f"<{name}>", "exec")


FINDER = _Finder()

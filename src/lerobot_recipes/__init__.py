"""Train LeRobot policies on rich language, from YAML recipes."""

# Every Python start-up imports this file for the overlay, so the exports load on first use.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from .dataset import RecipeDataset as RecipeDataset
    from .dataset import collate as collate

_EXPORTS = {
    "RecipeDataset": ".dataset",
    "collate": ".dataset",
}
__all__ = list(_EXPORTS)


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_EXPORTS[name], __name__), name)

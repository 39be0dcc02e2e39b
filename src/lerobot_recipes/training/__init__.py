from types import ModuleType


def attach(script: ModuleType) -> None:
    pass

"""The message for an optional dependency that is not installed."""

from importlib.util import find_spec


def require_extra(extra: str, *modules: str) -> None:
    """Raise a one-line ModuleNotFoundError naming the install command unless all `modules` can be imported."""
    for module in modules:
        if find_spec(module) is None:
            raise ModuleNotFoundError(
                f"This needs {module}: in your shapegym checkout, run pip install '.[{extra}]'", name=module
            )

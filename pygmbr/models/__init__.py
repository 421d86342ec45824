"""The model zoo, and the lookup of model classes. Importing this module does not import torch."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from pygmbr.defaults import ZOO_CLASS_NAMES
from pygmbr.errors import PygmbrError, create_choice_error
from pygmbr.options import check_names

if TYPE_CHECKING:
    from pygmbr.models.base import Model

# Subclasses outside the zoo, by name and by import path. A later definition replaces an earlier.
_defined_classes: dict[str, type[Model]] = {}


def create_model(name: str, **options: Any) -> Model:
    """Instantiate the class that `get_model_class(name)` returns with `options`."""
    model_class = get_model_class(name)
    check_names(model_class, options, name)
    return model_class(**options)


def get_model_class(name: str) -> type[Model]:
    """Return a zoo model, the latest class defined under `name`, or the class at an import path.

    This imports `name`, so it must come from the user. For a name that was read from a file, use
    `resolve_model_class`.
    """
    if model_class := _find_model_class(name):
        return model_class
    if "." not in name:
        raise create_choice_error("model", name, ZOO_CLASS_NAMES)
    return _import_model_class(name)


def get_model_identity(model_class: type[Model]) -> str:
    """Return the string that a saved model stores: a zoo name, or else the class's import path."""
    if _is_zoo_class(model_class):
        return model_class.name
    return f"{model_class.__module__}.{model_class.__qualname__}"


def resolve_model_class(identity: str, model_class: type[Model] | str | None = None) -> type[Model]:
    """Return the class of a stored `identity`, which is never imported.

    Args:
        identity: a result of `get_model_identity`, or the `name` that release 0.2.0 stored.
        model_class: the user's class or its import path. It must be the stored class, which may
            have moved to another module. Without it, `identity` must be a zoo model or a class
            that this process has already defined.
    """
    if model_class is None:
        if found := _find_model_class(identity):
            return found
        example = identity if "." in identity else "my_package.MyModel"
        raise PygmbrError(
            f"The model's class '{identity}' is not in the zoo, and loading imports no code. "
            f"If you trust it, pass its import path: model_class={example}."
        )
    if isinstance(model_class, str):
        model_class = get_model_class(model_class)
    model_class = _check_model_class(model_class, "model_class")
    if not _matches_identity(model_class, identity):
        raise PygmbrError(
            f"model_class is {get_model_identity(model_class)}, but the model was saved as "
            f"{identity}."
        )
    return model_class


def register_model_class(model_class: type[Model]) -> None:
    """Record a new subclass of `Model`, and give it a `name` that no base class has."""
    if _is_zoo_class(model_class):
        return
    identity = get_model_identity(model_class)
    base_names = [vars(base).get("name") for base in model_class.__mro__[1:]]
    if vars(model_class).get("name") in (None, *ZOO_CLASS_NAMES, *base_names):
        model_class.name = identity
    _defined_classes[identity] = _defined_classes[model_class.name] = model_class


def _is_zoo_class(model_class: type[Model]) -> bool:
    class_name = ZOO_CLASS_NAMES.get(vars(model_class).get("name", ""))
    return class_name == model_class.__name__ and model_class.__module__.startswith(f"{__name__}.")


def _find_model_class(name: str) -> type[Model] | None:
    if name in ZOO_CLASS_NAMES:
        return resolve_name(f"{__name__}.{name}:{ZOO_CLASS_NAMES[name]}")
    return _defined_classes.get(name)


def _import_model_class(path: str) -> type[Model]:
    module_name, _, class_name = path.rpartition(".")
    try:
        imported = resolve_name(f"{module_name}:{class_name}")
    except (ImportError, AttributeError, ValueError) as error:
        raise PygmbrError(f"Cannot import the model {path}: {error}.") from error
    return _check_model_class(imported, path)


def _check_model_class(value: object, label: str) -> type[Model]:
    from pygmbr.models.base import Model

    if not (isinstance(value, type) and issubclass(value, Model)):
        raise PygmbrError(f"{label} must be a subclass of pygmbr.Model, not {value!r}.")
    return value


def _matches_identity(model_class: type[Model], identity: str) -> bool:
    if identity in (get_model_identity(model_class), model_class.name):
        return True
    # A class may move, as from a notebook to a package. A subclass or a zoo model is another class.
    has_moved = "." in identity and identity.endswith(f".{model_class.__name__}")
    is_subclass = _defined_classes.get(identity) in model_class.__mro__
    return has_moved and not is_subclass and not _is_zoo_class(model_class)

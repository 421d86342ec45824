"""The defaults that a model class declares, in the layout of the run configuration.

Importing a model imports torch, which takes seconds. So that `--help` and option errors are quick,
a zoo model's defaults are parsed from its source, where they must be literals.
"""

import ast
from collections.abc import Iterator
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from pygmbr.defaults import ZOO_CLASS_NAMES
from pygmbr.models import get_model_class

_IMPORT_ROOT = Path(__file__).parents[2]


def load_model_defaults(name: str) -> dict[str, dict[str, Any]]:
    """Return the sections `model` and `trainer` for a zoo name or an import path."""
    options, trainer = (_parse_defaults if name in ZOO_CLASS_NAMES else _inspect_defaults)(name)
    return {"model": {"name": name, **options}, "trainer": trainer}


def _inspect_defaults(name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    model_class = get_model_class(name)
    options = {}
    for field in fields(model_class):
        default = field.default if field.default_factory is MISSING else field.default_factory()
        # `???` is OmegaConf's marker of a mandatory value.
        options[field.name] = "???" if default is MISSING else default
    return options, dict(model_class.trainer_defaults)


def _parse_defaults(name: str) -> tuple[dict[str, Any], dict[str, Any]]:
    options: dict[str, Any] = {}
    trainer: dict[str, Any] = {}
    for statement in _iterate_class_body(f"pygmbr.models.{name}", ZOO_CLASS_NAMES[name]):
        match statement:
            case ast.Assign(targets=[ast.Name("trainer_defaults")], value=value):
                trainer |= ast.literal_eval(value)
            case ast.AnnAssign(annotation=ast.Subscript(value=ast.Name("ClassVar"))):
                pass
            case ast.AnnAssign(
                target=ast.Name(option),
                value=ast.Call(keywords=[ast.keyword("default_factory", ast.Lambda(body=value))]),
            ):
                options[option] = ast.literal_eval(value)
            case ast.AnnAssign(target=ast.Name(option), value=ast.expr() as value):
                options[option] = ast.literal_eval(value)
    return options, trainer


def _iterate_class_body(module_name: str, class_name: str) -> Iterator[ast.stmt]:
    """Yield the statements of a class, after those of its bases in `pygmbr.models`."""
    if not module_name.startswith("pygmbr.models."):
        return
    path = _IMPORT_ROOT.joinpath(*module_name.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    for node in ast.parse(path.read_bytes()).body:
        if isinstance(node, ast.ImportFrom) and any(a.name == class_name for a in node.names):
            yield from _iterate_class_body(node.module or "", class_name)
        elif isinstance(node, ast.ClassDef) and node.name == class_name:
            for base in reversed(node.bases):
                yield from _iterate_class_body(module_name, ast.unparse(base))
            yield from node.body

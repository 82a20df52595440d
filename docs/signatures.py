"""Constructors for the API reference, whose parser does not know that an Equinox module is a dataclass."""

import inspect

import equinox as eqx
import griffe


class Signatures(griffe.Extension):
    def on_class_members(self, *, cls: griffe.Class, **_: object) -> None:
        if "__init__" in cls.members or not cls.path.startswith("jaxuop.physics"):
            return
        module = griffe.dynamic_import(cls.path)
        if issubclass(module, eqx.Module):
            parameters = map(_parameter, inspect.signature(module.__init__).parameters.values())
            cls.set_member("__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters)))


def _parameter(found: inspect.Parameter) -> griffe.Parameter:
    default = repr(found.default) if len(repr(found.default)) < 40 else "..."
    kind = griffe.ParameterKind(found.kind.description)
    return griffe.Parameter(found.name, kind=kind, default=None if found.default is found.empty else default)

"""What users may rely on. An addition updates the snapshot; nothing in it may go or change."""

import inspect
import json
import os
import re
from pathlib import Path

import typer
from pydantic import BaseModel

import taskagents
from taskagents import chat, testing, tools
from taskagents._cli import app
from taskagents._settings import Settings
from taskagents._web import create_app
from taskagents._web.guard import Access
from taskagents_worker import agents

SNAPSHOT = Path(__file__).with_name("public_surface.json")


def signature(function):
    own = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in own.parameters.values()]
    return re.sub(r"\w*Path\(", "Path(", str(own.replace(parameters=bare, return_annotation=own.empty)))


def python_lines():
    for module in (taskagents, chat, testing, tools, agents):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value):
                yield path + signature(value)
            elif not inspect.isclass(value):
                yield path
            elif issubclass(value, BaseModel):
                yield from (f"{path}.{field}" for field in value.model_fields)
            elif value is taskagents.State:
                yield from (f"{path}.{each.name} = {each.value}" for each in value)
            else:
                yield f"{path}({', '.join(base.__name__ for base in value.__bases__)})"
                for member in vars(value):
                    if member == "__init__" or not member.startswith("_"):
                        found = getattr(value, member)
                        yield f"{path}.{member}{signature(found) if inspect.isroutine(found) else ''}"


def cli_lines():
    group = typer.main.get_command(app)
    for name, command in {"": group, **group.commands}.items():
        for each in command.params:
            yield f"{name} {'/'.join([*each.opts, *each.secondary_opts])} = {each.default!r}".strip()


def shape(schema):
    """Without its prose, or the details that differ between versions of FastAPI."""
    if isinstance(schema, dict):
        kept = ("type", "$ref", "anyOf", "items", "enum", "default")
        return {key: shape(schema[key]) for key in kept if key in schema}
    return [*map(shape, schema)] if isinstance(schema, list) else schema


def http_lines():
    openapi = create_app(None, Access("token")).openapi()
    for path, methods in openapi["paths"].items():
        for method, about in methods.items():
            yield f"{method.upper()} {path} -> {min(about['responses'])}"
            for each in about.get("parameters", ()):
                yield f"{method.upper()} {path} {each['in']} {each['name']}: {shape(each['schema'])}"
    for name, schema in openapi["components"]["schemas"].items():
        for field, about in schema.get("properties", {}).items():
            yield f"{name}.{field}{'' if field in schema.get('required', ()) else '?'}: {shape(about)}"


def test_the_public_surface_is_as_pinned():
    surface = {
        "python": sorted(python_lines()),
        "cli": sorted(cli_lines()),
        "http": sorted(http_lines()),
        "tools": sorted(
            f"{tool['name']} {field}"
            for tool in tools.schemas()
            for field in tool["input_schema"]["properties"]
        ),
        "settings": sorted(Settings.model_fields),
    }
    if os.environ.get("UPDATE_SURFACE"):
        SNAPSHOT.write_text(json.dumps(surface, indent=1) + "\n")
    assert surface == json.loads(SNAPSHOT.read_text())

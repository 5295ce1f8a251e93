"""The legacy `descriptor.json` and the manual's parameter tables, made from the settings classes."""

import json
from typing import Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from cytomorph.launch.commands import App, is_list, picker_of
from cytomorph.launch.legacy import SERVER_INPUTS

TYPES = {"boolean": "Boolean", "integer": "Number", "number": "Number"}
# Bracketed keys cannot corrupt one another when the router substitutes them.
SUBSTITUTION = {"value-key": "[@ID]", "command-line-flag": "--@id"}


def legacy_descriptor(app: App, account: str) -> str:
    """Give an app's `descriptor.json`. `account` is the owner of the container image in a registry."""
    inputs: list[dict[str, Any]] = [
        {"id": id, "name": id.replace("_", " ").capitalize(), "type": kind, "set-by-server": True, "optional": False}
        for id, kind in SERVER_INPUTS.items()
    ]
    descriptor = {
        "name": app.name,
        "description": app.description,
        "schema-version": "cytomine-0.1",
        "container-image": {"image": f"{account}/{app.name}", "type": "singularity"},
        "command-line": " ".join(["python run.py", *(f"[{one['id'].upper()}]" for one in inputs + form_inputs(app))]),
        "inputs": [one | SUBSTITUTION for one in inputs + form_inputs(app)],
    }
    return json.dumps(descriptor, indent=2) + "\n"


def form_inputs(app: App) -> list[dict[str, Any]]:
    """Describe the inputs that users see in an app's form."""
    inputs = [_input(id, field) for id, field in app.fields.items()]
    if len(app.commands) == 1:
        return inputs
    modes = [command.mode for command in app.commands]
    mode = {"id": "mode", "name": "Mode", "description": f"One of: {', '.join(modes)}.", "type": "String"}
    return [mode | {"optional": True, "default-value": modes[0], "values-choice": modes}, *inputs]


def parameter_table(app: App) -> str:
    """Lay an app's form out as a Markdown table."""
    rows = [
        f"| {one['name']} | `{one['id']}` | {one.get('default-value', '')} | {one['description']} |"
        for one in form_inputs(app)
    ]
    return "\n".join(["| Label | Setting | Default | Meaning |", "|---|---|---|---|", *rows])


def _input(id: str, field: FieldInfo) -> dict[str, Any]:
    entry: dict[str, Any] = {
        "id": id,
        "name": field.title,
        "description": field.description,
        "optional": not field.is_required(),
    }
    if picker := picker_of(field):
        return entry | {
            "type": "ListDomain" if is_list(field) else "Domain",
            "uri": picker.uri,
            "uri-print-attribute": picker.label,
            "uri-sort-attribute": picker.sort_by or picker.label,
        }
    if field.default is True:
        raise ValueError(f"The legacy form drops unticked boxes, so {id} could never be switched off. Invert it.")
    schema = TypeAdapter(field.rebuild_annotation()).json_schema()
    schema = schema.get("anyOf", [schema])[0]
    entry |= {"type": TYPES.get(schema["type"], "String")}
    limits = {name: schema[name] for name in ("minimum", "maximum") if name in schema}
    # Releases of pydantic differ in whether a float's limit is 1 or 1.0.
    entry |= {name: int(limit) if limit % 1 == 0 else limit for name, limit in limits.items()}
    if not field.is_required() and field.default not in (None, ()):
        entry["default-value"] = field.default
    if choices := schema.get("enum") or ("const" in schema and [schema["const"]]):
        # The form shows a plain text box.
        entry |= {"values-choice": choices, "description": f"{field.description} One of: {', '.join(choices)}."}
    return entry

"""The manual's tables of options, made from the classes that declare them. Run this file to bring them up to date.

A table stands between `<!-- options: module:Class -->` and `<!-- end -->`.
"""

import re
from pathlib import Path
from pkgutil import resolve_name

PAGES = sorted(Path(__file__).parents[1].glob("docs/*.md"))


def option_table(settings, described):
    """Tabulate the options, and only name those whose rows are among `described` already."""
    rows, repeated = [], []
    schemas = settings.model_json_schema()["properties"]
    for name, field in settings.model_fields.items():
        kind = schemas[name].get("anyOf", [schemas[name]])[0]
        choices = f" One of {', '.join(f'`{choice}`' for choice in kind['enum'])}." if "enum" in kind else ""
        default = "required" if field.is_required() else "" if field.default is None else f"`{field.default}`"
        option = f"`--{name.replace('_', '-')}`"
        row = f"| {option} | {default} | {field.description}{choices} |"
        if row in described:
            repeated.append(option)
        else:
            rows.append(row)
    described.update(rows)
    footnote = ["", f"As above: {', '.join(repeated)}."] if repeated else []
    return "\n".join(["| Option | Default | Meaning |", "|---|---|---|", *rows, *footnote])


def with_current_tables(text):
    described = set()

    def refreshed(match):
        return f"<!-- options: {match[1]} -->\n{option_table(resolve_name(match[1]), described)}\n<!-- end -->"

    return re.sub(r"<!-- options: (\S+) -->.*?<!-- end -->", refreshed, text, flags=re.DOTALL)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_current_tables(page.read_text("utf-8")), "utf-8")

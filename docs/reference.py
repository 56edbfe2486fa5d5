"""Fills in reference.md: MkDocs runs the hook, and mkdocstrings the extensions."""

import importlib
import inspect
import re

import griffe


def on_page_markdown(markdown, **_):
    """Replace `<!-- names: module -->` by an entry for each public name, ops last."""
    return re.sub(r"<!-- names: (\S+) -->", lambda found: _entries(found[1]), markdown)


def _entries(module):
    package = ".".join(module.split(".")[:2])  # what it imports from elsewhere is left out
    package = module if package == "minigrad.scipy" else package
    groups = {}
    for name, item in inspect.getmembers(importlib.import_module(module)):
        home = item.__module__ if inspect.isclass(item) or inspect.isfunction(item) else ""
        if home.startswith(package) and not name.startswith("_"):
            is_op = home.startswith("minigrad.ops.")
            heading = f"## Ops: {home.rpartition('.')[2]}" if is_op else ""
            groups.setdefault(heading, {})[f"::: {home}.{item.__name__}"] = None
    return "\n\n".join(line for title in sorted(groups) for line in (title, *groups[title]))


class ShowOptions(griffe.Extension):
    """Give a class the constructor that `with_options` makes, which is not in its source."""

    def on_class_members(self, *, cls, **_):
        if not any(
            decorator.callable_path.endswith("with_options") for decorator in cls.decorators
        ):
            return
        real = getattr(importlib.import_module(cls.module.path), cls.name)
        shown = [griffe.Parameter("self", kind=griffe.ParameterKind.positional_or_keyword)]
        for option in inspect.signature(real).parameters.values():
            default = None if option.default is option.empty else repr(option.default)
            kind = griffe.ParameterKind[option.kind.name.lower()]
            shown.append(griffe.Parameter(option.name, kind=kind, default=default))
        cls.set_member(
            "__init__", griffe.Function("__init__", parameters=griffe.Parameters(*shown))
        )


class FenceExamples(griffe.Extension):
    """Show a docstring's `>>>` examples as code, which Markdown would take for quotations."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            example = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
            obj.docstring.value = example.sub("```pycon\n\\g<0>\n```", obj.docstring.value)

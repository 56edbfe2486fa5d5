"""Fills in reference.md: MkDocs runs the hook, and mkdocstrings the extension."""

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
    for name, item in sorted(vars(importlib.import_module(module)).items()):
        home = item.__module__ if inspect.isclass(item) or inspect.isfunction(item) else ""
        if home.startswith(package) and not name.startswith("_"):
            is_op = home.startswith("minigrad.ops.")
            heading = f"## Ops: {home.rpartition('.')[2]}" if is_op else ""
            groups.setdefault(heading, {})[f"::: {home}.{item.__name__}"] = None
    return "\n\n".join(line for title in sorted(groups) for line in (title, *groups[title]))


class FenceExamples(griffe.Extension):
    """Show a docstring's `>>>` examples as code, which Markdown would take for quotations."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            example = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
            obj.docstring.value = example.sub("```pycon\n\\g<0>\n```", obj.docstring.value)

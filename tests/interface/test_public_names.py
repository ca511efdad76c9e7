"""What public.txt lists stays supported, so it only grows. Running this prints what to add."""

import dataclasses
import inspect
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

import tensorscope as ts

PINNED = Path(__file__).with_name("public.txt")


def signature_of(function):
    bare = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return str(inspect.Signature(bare))


def members_of(cls):
    fields = (
        [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    )
    for name in sorted({*dir(cls), *fields}):
        member = getattr(cls, name, None)
        if not name.startswith("_"):
            is_ours = callable(member) and not hasattr(Mapping, name)
            yield f"{cls.__name__}.{name}{signature_of(member) if is_ours else ''}"


def python_names():
    for name in sorted(ts.__all__):
        value = getattr(ts, name)
        if not isinstance(value, type):
            yield name + signature_of(value)
        elif issubclass(value, Exception):
            yield f"{name}({value.__base__.__name__})"
        else:
            yield from members_of(value)


def with_options(command, help_text):
    listed = re.findall(r"^  (-.*?)(?:  |$)", help_text, re.MULTILINE)
    return " ".join([command, *sorted(re.findall(r"(?<![\w-])-[\w-]+", " ".join(listed)))])


def printed_by(*arguments):
    return subprocess.check_output([sys.executable, *arguments], text=True)


def magics():
    script = """if True:
        from IPython import InteractiveShell
        from traitlets.config import Config
        shell = InteractiveShell.instance(config=Config(HistoryManager=Config(enabled=False)))
        shell.run_line_magic("load_ext", "tensorscope")
        for table in shell.magics_manager.magics.values():
            for magic in table.values():
                if getattr(magic, "__module__", "").startswith("tensorscope"):
                    print(magic.__doc__)
    """
    helps = printed_by("-c", script).split("usage: ")[1:]
    return sorted(with_options(text.split()[0], text) for text in helps)


def commands():
    for name in ("attach", "diff", "last", "run", "show"):
        yield with_options(f"tensorscope {name}", printed_by("-m", "tensorscope", name, "--help"))


def interface():
    return [*python_names(), *magics(), *commands()]


def extends(line, old):
    """Whether it is the old line with more options, or with more keyword-only parameters."""
    if "(" not in old:
        name = old.partition(" -")[0]
        return line.partition(" -")[0] == name and set(old.split()) <= set(line.split())
    added = line.removeprefix(old.removesuffix(")"))
    return line == old or added.startswith(", " if "*" in old else (", *, ", "*, "))


def test_nothing_is_lost_or_added_unnoticed():
    present, pinned = interface(), PINNED.read_text().splitlines()
    assert [line for line in present if line not in pinned] == []
    assert [old for old in pinned if not any(extends(line, old) for line in present)] == []


if __name__ == "__main__":
    print(*(line for line in interface() if line not in PINNED.read_text().split("\n")), sep="\n")

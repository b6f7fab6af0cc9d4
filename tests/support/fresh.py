"""Follows an export's card as a user would, in an environment that holds only what the card says to install."""

import ast
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib import metadata
from pathlib import Path

from markdown_it import MarkdownIt
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def _with_requirements(wanted):
    """The installed distributions that pip would give for these requirements."""
    found, waiting, seen = {}, [Requirement(one) for one in wanted], set()
    while waiting:
        requirement = waiting.pop()
        name, installed = canonicalize_name(requirement.name), metadata.distribution(requirement.name)
        assert requirement.specifier.contains(installed.version, prereleases=True), requirement
        found[name] = installed
        for extra in {"", *requirement.extras}:
            if (name, extra) not in seen:
                seen.add((name, extra))
                further = map(Requirement, installed.requires or ())
                waiting += [one for one in further if not one.marker or one.marker.evaluate({"extra": extra})]
    return found.values()


def install(folder, wanted):
    """Makes a virtual environment and returns its Python. Tests have no network, so the packages are links to ours."""
    venv.create(folder, symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": folder, "platbase": folder})
    tops = {(file.parts[0], one.locate_file(file.parts[0])) for one in _with_requirements(wanted) for file in one.files}
    for name, source in tops:
        if name not in ("..", "__pycache__"):
            Path(paths["purelib"], name).symlink_to(source, target_is_directory=source.is_dir())
    # Half of a short example's time goes on searching the large libraries for garbage, as they load and at the end.
    Path(paths["purelib"], "no_gc.pth").write_text("import atexit, gc; gc.disable(); atexit.register(gc.freeze)")
    return Path(paths["scripts"], Path(sys.executable).name)


class Card:
    """A copy of an export, away from its run."""

    def __init__(self, export, folder):
        self.folder = Path(shutil.copytree(export.folder, folder))
        self.text = (self.folder / "README.md").read_text("utf-8")
        self._python = None
        self.fences = [token for token in MarkdownIt().parse(self.text) if token.type == "fence"]

    def blocks(self, language):
        return [fence.content for fence in self.fences if fence.info == language]

    def commands(self):
        return [shlex.split(line) for block in self.blocks("sh") for line in block.splitlines()]

    def packages(self):
        [line] = [words for words in self.commands() if words[:2] == ["pip", "install"]]
        return line[2:]

    def supply(self, name, source):
        """Only what the card asks for."""
        assert re.search(rf"\b[Pp]ut [^\n]*{re.escape(name)}|of yours as `{re.escape(name)}`", self.text), name
        (self.folder / name).symlink_to(source, target_is_directory=Path(source).is_dir())

    def imports(self):
        """The top-level modules that the export's own Python files name."""
        nodes = [node for file in self.folder.rglob("*.py") for node in ast.walk(ast.parse(file.read_text("utf-8")))]
        names = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        names += [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
        return {name.partition(".")[0] for name in names}

    def python(self, *arguments):
        if not self._python:
            self._python = install(self.folder.with_name(f"{self.folder.name}-environment"), self.packages())
        variables = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        options = {"cwd": self.folder, "env": variables | {"PYTHONUTF8": "1"}, "encoding": "utf-8"}
        return subprocess.run([self._python, *arguments], capture_output=True, timeout=300, check=False, **options)

    def follow(self):
        """Installs and runs what it says, and returns what that prints."""
        assert self.blocks("python") == [(self.folder / "example.py").read_text("utf-8")]
        [_, (program, *arguments)] = self.commands()
        assert program == "python"
        assert "No module named 'studio'" in self.python("-c", "import studio").stderr
        done = self.python(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

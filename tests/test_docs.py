import re

from studio.arguments import make_parser
from studio.presets import SHIPPED
from tests.support.running import ROOT
from tools import settings_page

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_is_current():
    assert settings_page.PAGE.read_text("utf-8") == settings_page.page(), "run python -m tools.settings_page"


def test_every_preset_and_command_is_documented():
    presets, commands = ((ROOT / "docs" / name).read_text("utf-8") for name in ("presets.md", "command-line.md"))
    assert [path.stem for path in SHIPPED.glob("*.yaml") if f"| `{path.stem}` |" not in presets] == []
    known = make_parser()._subparsers._group_actions[0].choices
    assert [name for name in known if not re.search(rf"\| `{name}[ `]", commands)] == []


def test_every_link_between_pages_leads_somewhere():
    links = [(page, link) for page in PAGES for link in re.findall(r"]\((?!http)([^)#]+)", page.read_text("utf-8"))]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []

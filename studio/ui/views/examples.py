"""The Data tab's middle: the findings, the gallery and the selected example."""

from dataclasses import replace
from itertools import takewhile
from typing import Any

from studio.data.example import Example
from studio.data.listing import Listing
from studio.data.pictures.buckets import bucket_for
from studio.data.pictures.caption_words import look_like_tags, terms_of
from studio.data.pictures.model import Item, Picture, PictureReport
from studio.data.report import Finding, general_first
from studio.ui import pictures
from studio.ui.page import Page, paged
from studio.ui.views import framing

ENTRIES_A_PAGE, FINDINGS_A_PAGE = 20, 8
UNCHECKED, UNCAPTIONED, WITH_TERM = "unchecked", "no caption", "term"


def _flagged(report: Any) -> set[str]:
    return {key for finding in report.findings if finding.severity != "note" for key in finding.items}


def held_out_keys(report: Listing[Any]) -> set[str]:
    return {entry.key for part, entries in report.parts().items() if part != "training" for entry in entries}


def counts_tags(page: Page, report: PictureReport) -> bool:
    """Unless the user has chosen, the first captions decide."""
    if page.state.counting in ("words", "tags"):
        return page.state.counting == "tags"
    return look_like_tags([item.caption for item in report.items[:200]])


def _caption_filters(page: Page, report: PictureReport) -> dict[str, list[Item]]:
    usable, term, tags = report.usable, page.state.term, counts_tags(page, report)
    bare = [item for item in usable if not item.caption]
    return {
        UNCHECKED: [item for item in usable if item.captioned_by],
        UNCAPTIONED: bare if len(bare) < len(usable) else [],
        WITH_TERM: [item for item in report.items if term in terms_of(item, tags)] if term else [],
    }


def filters_of(page: Page, report: Any, entries: list[Any], held_out: set[str]) -> dict[str, list[Any]]:
    flagged = _flagged(report)
    return {
        "all": entries,
        **(_caption_filters(page, report) if isinstance(report, PictureReport) else {}),
        "flagged": [entry for entry in entries if entry.key in flagged],
        "held out": [entry for entry in entries if entry.key in held_out],
        "regularisation": [entry for entry in entries if isinstance(entry, Item) and entry.regularisation],
        "excluded": [entry for entry in entries if entry.excluded and not entry.left_out],
        "left out": [entry for entry in entries if entry.left_out],
    }


def _page_of(key: str, entries: list[Any], shown: list[Any]) -> int:
    """Where the example is among those shown, or would be."""
    keys = {entry.key for entry in shown}
    return sum(one.key in keys for one in takewhile(lambda entry: entry.key != key, entries)) // ENTRIES_A_PAGE


def browsing(page: Page, report: Any, entries: list[Any], held_out: set[str]) -> dict[str, Any]:
    """The filters, the page of examples, the selected one and the page of findings."""
    state, flagged, filters = page.state, _flagged(report), filters_of(page, report, entries, held_out)
    shown = filters.get(state.showing) or entries
    gallery = paged(shown, _page_of(state.item, entries, shown) if state.page < 0 else state.page, ENTRIES_A_PAGE)
    return {
        "report": report,
        "filters": {name: len(chosen) for name, chosen in filters.items()},
        "gallery": gallery,
        "findings": paged(general_first(report.findings), state.findings_page, FINDINGS_A_PAGE),
        "problems": sum(finding.severity != "note" for finding in report.findings),
        "flagged": flagged,
        "held_out": held_out,
        "selected": next((entry for entry in entries if entry.key == state.item), next(iter(gallery["shown"]), None)),
    }


def _picture_tools(page: Page, report: PictureReport, selected: Item | None, resolution: int) -> dict[str, Any]:
    """Pairs and captioned pictures are also compared, captioned and paired anew."""
    named: dict[str, Picture] = {}
    by_key: dict[str, Item] = {}

    def illustrate(finding: Finding) -> list[Picture]:
        if not named:
            named.update(
                {p.name: p for item in report.items for p in item.pictures} | {p.name: p for p in report.orphans}
            )
            by_key.update({item.key: item for item in report.items})
        item = len(finding.items) == 1 and by_key.get(finding.items[0])
        if item and finding.kind != "wrong-partner":
            return [*item.inputs[:2], item.target]
        return [named[name] for name in finding.files[:3] if name in named]

    place = page.state.input_shown if selected and 0 <= page.state.input_shown < len(selected.inputs) else 0
    if selected and selected.more_inputs:  # there is room for the name of one input
        selected = replace(selected, input=selected.inputs[place], more_inputs=())
    return {
        "input_shown": place,
        "detail": selected and report.detail(selected),
        "compared": selected and pictures.comparison(page.links, selected, page.state.compare, resolution),
        "bucket": selected and bucket_for(selected.target.size, resolution),
        "illustrate": illustrate,
        "thumbnail": lambda picture: pictures.thumbnail(page.links, picture),
    }


def listing_view(page: Page, report: Listing[Any], resolution: int = 1024) -> dict[str, Any]:
    def picture(entry: Example, longest: int = pictures.LARGE) -> str:
        return page.links.picture((type(report), entry.content, longest), lambda: report.picture(entry, longest))

    def thumbnails(entry: Example) -> list[str]:
        if isinstance(entry, Item):
            return pictures.thumbnails(page.links, entry)
        return [picture(entry, pictures.SMALL)]

    shown = browsing(page, report, report.entries, held_out_keys(report))
    shown |= {
        "editable": isinstance(report, PictureReport),
        "detail": shown["selected"] and report.detail(shown["selected"]),
        "picture": picture,
        "thumbnails": thumbnails,
        "illustrate": lambda finding: [],
    }
    if isinstance(report, PictureReport):
        shown |= _picture_tools(page, report, shown["selected"], resolution)
        shown["framing"] = framing.view(page, report, shown)
    return shown

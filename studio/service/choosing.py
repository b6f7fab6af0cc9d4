"""What each of a recipe's presets would mean on this computer, and which one to take. Uses no network."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from studio import card
from studio.data.report import Report
from studio.engine import memory
from studio.engine.contract import Recipe, Recommendation
from studio.errors import InputError
from studio.files import readable_size
from studio.models.diffusion.bases import STARTER_FOLDER
from studio.models.diffusion.catalog import FAMILIES
from studio.models.pretrained import glancing
from studio.models.published_facts import PUBLISHED
from studio.presets import SHIPPED, Preset
from studio.service.boundary import Boundary
from studio.service.own_files import OwnFiles
from studio.settings import RunSettings

if TYPE_CHECKING:
    from studio.engine.devices import DeviceInfo

Fit = Literal["yes", "slowly", "no", "unknown"]
_MOST_SHOWN = 6
_RAM_SIZES = (8, 16, 24, 32, 48, 64, 96, 128)
_FITS = ("yes", "slowly", "unknown", "no")
_NOT_KNOWN = "Memory not known"


@dataclass(frozen=True)
class Outlook:
    """For a preset as it is written, with none of the user's changes."""

    preset: str
    title: str
    fits: Fit = "unknown"
    fit_text: str = _NOT_KNOWN
    download_bytes: int | None = None
    licence: str = ""
    loads_in: str = ""

    @property
    def download_text(self) -> str:
        if self.download_bytes is None:
            return "Download not known"
        return f"{readable_size(self.download_bytes)} to download" if self.download_bytes else "Nothing to download"


@dataclass(frozen=True)
class Choice:
    recommended: str
    reason: str
    device: str
    outlooks: dict[str, Outlook]

    def as_json(self) -> dict[str, Any]:
        presets = [asdict(outlook) for outlook in self.outlooks.values()]
        return {"recommended": self.recommended, "reason": self.reason, "device": self.device, "presets": presets}


def in_order(presets: Sequence[Preset], recipe: Recipe[Any, Any]) -> list[Preset]:
    if not (own := sorted((p for p in presets if p.recipe == recipe.name), key=lambda preset: preset.order)):
        raise InputError(f"No preset for {recipe.title} can be read. Install Diptych again.")
    return own


def shortlist(presets: Sequence[Preset], choice: Choice | None) -> tuple[list[Preset], list[Preset]]:
    """Those to show, and those to fold away. The recommended one leads, and the user's own are never folded."""

    def fit(preset: Preset) -> Fit:
        return choice.outlooks[preset.name].fits if choice else "no" if preset.needs_gpu else "unknown"

    recommended = choice.recommended if choice else ""
    ranked = sorted(presets, key=lambda preset: (preset.name != recommended, _FITS.index(fit(preset))))
    if len(ranked) <= _MOST_SHOWN // 2:  # one row
        return ranked, []
    shipped = {path.stem for path in SHIPPED.glob("*.yaml")}
    first = [p.name for p in ranked if p.name == recommended or (p.name in shipped and fit(p) != "no")][:_MOST_SHOWN]
    shown = [preset for preset in ranked if preset.name in first or preset.name not in shipped]
    return shown, [preset for preset in ranked if preset not in shown]


def _at_rest(device: DeviceInfo) -> DeviceInfo:
    """The choice must not change because a game or another run is open. The plan goes by what is free."""
    if card.is_card(device.kind):
        return replace(memory.card_of(device.total_bytes / 2**30, device), name=device.name)
    return replace(device, free_bytes=device.total_bytes)


def _wanted(recipe: Recipe[Any, Any], report: Report | None, settings: RunSettings, device: DeviceInfo) -> str:
    """What this computer lacks."""
    if not card.is_card(device.kind):
        return "Needs more RAM"

    def fits(computer: DeviceInfo, ram: int) -> bool:
        """A `ram` of 0 is any amount."""
        return memory.fits(recipe, report, settings, replace(computer, ram_bytes=ram))

    lacks = []
    if not fits(device, 0):
        if not (size := next((size for size in memory.CARD_SIZES if fits(memory.card_of(size, device), 0)), None)):
            return "Too large for any one card"
        lacks, device = [f"a card of {size} GB"], memory.card_of(size, device)
    if not fits(device, device.ram_bytes):
        ram = next((size for size in _RAM_SIZES if fits(device, size * 2**30)), None)
        lacks.append(f"{ram} GB of RAM" if ram else "more RAM")
    return f"Needs {' and '.join(lacks)}"


def _fit(
    recipe: Recipe[Any, Any], report: Report | None, settings: RunSettings, device: DeviceInfo, needs_gpu: bool
) -> tuple[Fit, str]:
    if misfit := recipe.misfit(report, settings):
        return "no", misfit
    if needs_gpu and device.kind == "cpu":
        return "no", "Needs a GPU"
    if recipe.memory(report, settings, device) is None:
        return "unknown", _NOT_KNOWN
    if not memory.is_within(recipe, report, fitted := memory.fitted(recipe, report, settings, device), device):
        return "no", _wanted(recipe, report, settings, device)
    return ("slowly", "Fits, but slowly") if fitted.exact_savings() else ("yes", "Fits this computer")


def _licence(recipe: Recipe[Any, Any], settings: RunSettings) -> str:
    known = {name: model.licence for name, model in PUBLISHED.items()} | {str(STARTER_FOLDER): "MIT"}
    known |= {traits.repository: traits.licence for traits in FAMILIES}
    models = recipe.pretrained(settings, training=False).values()
    licences = {known.get(name) for name in models}
    gated = ", gated" if any(traits.gated and traits.repository in models for traits in FAMILIES) else ""
    if None in licences:
        return "Licence not known"
    return f"{' and '.join(sorted(map(str, licences)))} licence{gated}" if licences else "No pretrained model"


def _outlook(
    preset: Preset,
    recipe: Recipe[Any, Any],
    report: Report | None,
    device: DeviceInfo,
    boundary: Boundary,
    own: OwnFiles | None,
) -> Outlook:
    settings, problems = recipe.settings.parse_leniently(recipe.settings.merge(preset.values, {}))
    try:
        boundary.check_settings(settings.paths())
        at_hand = own.preferred(settings) if own else settings
        review = recipe.review(None, at_hand, device)
        fit = _fit(recipe, report, settings, device, preset.needs_gpu or review.warns_of_cpu)
    except (InputError, OSError) as error:
        problems.append(str(error))
    if problems:  # its plan says what is wrong
        return Outlook(preset.name, preset.title)
    licence, loads_in = _licence(recipe, settings), recipe.loads_in(recipe.settled(report, settings))
    # An error may have ended the review before it came to the download.
    download = None if review.errors and not review.download_bytes else review.download_bytes
    return Outlook(preset.name, preset.title, *fit, download, licence, loads_in)


def _recommend(
    recipe: Recipe[Any, Any], presets: Sequence[Preset], report: Report | None, device: DeviceInfo, fitting: set[str]
) -> Recommendation:
    names = [preset.name for preset in presets]
    small = recipe.cpu_preset if recipe.cpu_preset in names else names[0]
    has_card, own = card.is_card(device.kind), recipe.recommend(report, fitting)
    if own and own.preset in names and (has_card or own.preset != small):
        return own
    if not has_card:
        return Recommendation(small, "No NVIDIA card is in use, and this preset trains in minutes without one.")
    if large := next((preset for preset in presets if preset.needs_gpu and preset.name in fitting), None):
        return Recommendation(large.name, "This is the usual model for real work, and it fits this computer.")
    return Recommendation(small, "None of the larger models fits this computer.")


def choose(
    recipe: Recipe[Any, Any],
    presets: Sequence[Preset],
    report: Report | None,
    device: DeviceInfo,
    boundary: Boundary,
    is_sample: bool = False,
    own: OwnFiles | None = None,
) -> Choice:
    presets, device = in_order(presets, recipe), _at_rest(device)
    with glancing():
        outlooks = {preset.name: _outlook(preset, recipe, report, device, boundary, own) for preset in presets}
    if is_sample:
        return Choice(
            presets[0].name, "The sample is for practice, and this learns it in minutes.", device.name, outlooks
        )
    fitting = {name for name, outlook in outlooks.items() if outlook.fits in ("yes", "slowly")}
    return Choice(*_recommend(recipe, presets, report, device, fitting), device.name, outlooks)

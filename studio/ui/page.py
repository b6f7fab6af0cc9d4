"""One request from a browser: what it is looking at, and the means to answer."""

import math
import os
import threading
import uuid
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from studio.data.library import Dataset, Upload
from studio.data.report import Report
from studio.engine.worker import Job
from studio.errors import InputError
from studio.runs.folder import Run
from studio.runs.store import RunStore
from studio.service import Plan, Studio
from studio.service.choosing import Choice
from studio.ui.access import Logins, Role
from studio.ui.gradio_internals import is_upload
from studio.ui.links import Links
from studio.ui.tunnel import Tunnel

T = TypeVar("T")
Action = Callable[..., None]

ACTIONS: dict[str, Action] = {}
VIEWER_ACTIONS: set[Action] = set()
_JOBS_KEPT, _RUNS_KEPT, _WINDOWS_KEPT, _EDITS_KEPT = 64, 8, 64, 10_000


def action(function: Action) -> Action:
    """Lets the owner's buttons call the function, as "<view>.<name>"."""
    ACTIONS[f"{function.__module__.rpartition('.')[2]}.{function.__name__}"] = function
    return function


def viewer_action(function: Action) -> Action:
    """An action that changes only what its own browser looks at."""
    VIEWER_ACTIONS.add(function)
    return action(function)


def paged(things: Sequence[T], number: int, size: int) -> dict[str, Any]:
    count = max(1, math.ceil(len(things) / size))
    number = min(max(number, 0), count - 1)
    return {"shown": things[number * size : (number + 1) * size], "number": number, "count": count}


def _kept(recent: OrderedDict[Any, T], key: object, new: T, most: int) -> T:
    """What is kept under the key, else `new`. The least recently used makes way."""
    found = recent.setdefault(key, new)
    recent.move_to_end(key)
    if len(recent) > most:
        recent.popitem(last=False)
    return found


class LookedAt(BaseModel):
    """A box that the editor is to bring into view."""

    key: str
    box: tuple[float, float, float, float]
    label: str
    sentence: str
    asked: float
    """When, so that a second click brings it into view again."""


class ViewState(BaseModel):
    """What one browser has selected. It keeps this itself, and sends it with each request."""

    tab: str = ""
    recipe: str = "pairs"
    dataset: str | None = None
    """None: none has been shown yet, and the latest will be. Empty: about to make a new one."""
    seen: str = ""
    """The version of the dataset's files that is on the screen."""
    item: str = ""
    exchanging: str = ""
    """The pair whose target goes to the next one that is clicked."""
    correcting: str = ""
    """The row whose turns are open for a correction."""
    page: int = 0
    """Of the gallery. -1 follows the selected example."""
    findings_page: int = 0
    showing: str = "all"
    looked_at: LookedAt | None = None
    captioning: bool = False
    """The form of Caption all is open."""
    caption_options: dict[str, str] = {}
    """What that form was last sent with."""
    counting: str = ""
    """"words", "tags" or "auto". Empty until the counts are asked for, because a large set takes a while."""
    term: str = ""
    """The word or tag whose pictures the gallery can show."""
    compare: str = "wipe"
    input_shown: int = 0
    """Which of the selected pair's inputs, from 0."""
    preset: str = ""
    recommended: dict[str, str] = {}
    """The preset that the Train tab last recommended, under its dataset's name. It holds until another is chosen."""
    values: dict[str, str] = {}
    revision: int = 0
    """Rises when something other than the form changes its values, which makes the form be filled again."""
    models_folder: str = ""
    runs_page: int = 0
    opened: str = ""
    ticked: list[str] = []
    comparing: bool = False
    storage: bool = False
    run: str = ""
    run_created: dict[str, float] = {}
    """When the shown run was made, under its name, because a name can pass to another run."""
    preview: int | None = None
    """None follows the newest."""
    example: int = 0
    checkpoint: int | None = None
    options: dict[str, str] = {}
    typed: dict[str, dict[str, str]] = {}
    """The options on the Use tab, under the time at which their run was made."""
    tried: str = ""
    """The entry of the run's history that is on show."""
    picked: int = 0
    """Which of its pictures."""
    versus: str = ""
    """The entry that it is compared with."""
    reopened: int = 0
    """Rises when the entry's input and options are to be put back too."""
    history_page: int = 0
    measured: dict[str, tuple[int, float]] = {}
    """The memory and the seconds, under a digest of the draft that was measured."""
    tested: tuple[bool, str] | None = None
    """Whether the self-test passed, and its sentence."""
    in_ollama: tuple[float, str, str] | None = None
    """When the run that was last added to Ollama was made, what became of it, and the command that runs it."""
    jobs: dict[str, str] = {}

    @classmethod
    def read(cls, sent: Any) -> "ViewState":
        try:
            return cls.model_validate(sent)
        except ValidationError:  # kept by another version of the studio
            return cls()


@dataclass
class Window:
    """One of the owner's browser tabs, as Gradio's event listeners see it."""

    state: ViewState = field(default_factory=ViewState)
    """As it was last sent."""
    pending: deque[Callable[["Page"], None]] = field(default_factory=deque)
    """What listeners have left for its next request. Requests take turns, so that none can undo another."""
    forms_filled: Counter[object] = field(default_factory=Counter)


@dataclass
class Site:
    """What all browsers share. None of it is needed after a restart."""

    studio: Studio
    links: dict[Role, Links]
    uploads: Path
    scratch: Path
    logins: Logins | None
    model_folders: list[Path]
    address: str = ""
    tunnel: Tunnel | None = None
    rows: dict[str, tuple[object, dict[str, Any]]] = field(default_factory=dict)
    jobs: OrderedDict[str, tuple[Job[Any], Callable[["Page", Any], None]]] = field(default_factory=OrderedDict)
    inspections: dict[str, tuple[object, Job[Report]]] = field(default_factory=dict)
    last_reports: dict[str, Report] = field(default_factory=dict)
    runs: OrderedDict[tuple[str, float], Run] = field(default_factory=OrderedDict)
    lock: threading.Lock = field(default_factory=threading.Lock)
    plan: tuple[str, float, Plan | None] = ("", 0.0, None)
    """The last one shown, with what it was for and when it was made."""
    choice: tuple[object, float, Choice | None] = (None, 0.0, None)
    """Likewise."""
    windows: OrderedDict[str, Window] = field(default_factory=OrderedDict)
    saved_edits: deque[str] = field(default_factory=lambda: deque(maxlen=_EDITS_KEPT))
    """The ids of the box editor's latest edits."""
    saving: threading.Lock = field(default_factory=threading.Lock)

    def window(self, session: str | None) -> Window:
        with self.lock:
            return _kept(self.windows, session or "", Window(), _WINDOWS_KEPT)

    def new_folder(self) -> Path:
        (folder := self.scratch / uuid.uuid4().hex).mkdir(parents=True)
        return folder

    def uploaded(self, files: list[list[str]]) -> list[Upload]:
        """Only what Gradio has received: a browser could send any path."""
        uploads = [(name, Path(os.path.normpath(path))) for name, path in files]
        if not uploads or not all(is_upload(path, self.uploads) for _, path in uploads):
            raise InputError("The files did not arrive. Drop them again.")
        return uploads


def in_background(job: Job[T]) -> Job[T]:
    """For work without a model, which need not wait for a training. It writes atomically, so may die at exit."""
    threading.Thread(target=job.execute, daemon=True).start()
    return job


class Page:
    def __init__(self, site: Site, state: ViewState, role: Role) -> None:
        self.site, self.state, self.owner = site, state, role == "owner"
        self.studio, self.links = site.studio, site.links[role]
        self.messages: list[dict[str, str]] = []
        self.download = ""
        self.busy = False
        """Something is changing, so the browser should ask again soon."""

    def say(self, text: str, kind: str = "done") -> None:
        self.messages.append({"text": text, "kind": kind})

    def follow(self, slot: str, job: Job[T], then: Callable[["Page", T], None], patience: float = 0.5) -> None:
        """`then` runs in whichever request first finds the job done, which may be after a reload."""
        self.state.jobs[slot] = name = uuid.uuid4().hex
        with self.site.lock:
            self.site.jobs[name] = job, then
            for old in [key for key, (kept, _) in self.site.jobs.items() if kept.finished.is_set()][:-_JOBS_KEPT]:
                del self.site.jobs[old]
        job.finished.wait(patience)

    def new_folder(self) -> Path:
        return self.site.new_folder()

    def job(self, slot: str) -> Job[Any] | None:
        return self.site.jobs.get(self.state.jobs.get(slot, ""), (None,))[0]

    def collect_jobs(self) -> None:
        for slot, name in list(self.state.jobs.items()):
            job, then = self.site.jobs.get(name, (None, None))
            if job and not job.finished.is_set():
                self.busy = True
                continue
            del self.state.jobs[slot]
            if job and job.error:
                self.say(job.error, "error")
            elif job and job.cancelled:
                self.say("Cancelled. Nothing was changed.")
            elif job and then:
                then(self, job.result())

    def datasets(self) -> list[Dataset]:
        """Without those whose first files are still being copied."""
        return [one for one in self.studio.datasets.library.all() if one.readable() and one.record()["history"]]

    def dataset(self) -> Dataset | None:
        """Once shown, a dataset is held by its name, so that no action can land on another."""
        if self.state.dataset == "":
            return None
        name, known = self.state.dataset, self.datasets()
        dataset = next((one for one in known if name in (one.name, None)), None)
        if name and not dataset:
            self.say(f"The dataset {name} is no longer there. It may have been deleted in another window.", "error")
        self.state.dataset = dataset.name if dataset else ""
        return dataset

    def run(self) -> Run | None:
        """The chosen run, even under a new name, or None if it was deleted. With none chosen, the likeliest."""
        state, store = self.state, self.studio.store
        if state.run:
            run = find_run(store, state.run, state.run_created.get(state.run))
        else:
            run = store.training() or next(filter(Run.readable, store.all()), None)
        if not run:
            return None
        if state.run not in ("", run.name):
            self.say(f"The run {state.run} is now called {run.name}.")
        # Not read again if it is known: the folder's name may have passed to another run since it was found.
        created = state.run_created.get(state.run) or run.record().created
        state.run, state.run_created = run.name, {run.name: created}
        with self.site.lock:  # the same object each time, because it remembers how much of the metrics it has read
            return _kept(self.site.runs, (run.name, created), run, _RUNS_KEPT)

    def show_run(self, name: str, tab: str) -> None:
        state, run = self.state, find_run(self.studio.store, name, None)
        created = {name: run.record().created} if run and run.readable() else {}
        if created != state.run_created:
            state.tried, state.versus, state.picked, state.history_page, state.options = "", "", 0, 0, {}
        state.run, state.run_created, state.tab = name, created, tab
        state.preview, state.checkpoint, state.example = None, None, 0


def find_run(store: RunStore, name: str, created: float | None) -> Run | None:
    """By when it was made, if that is known. The name only shortens the search."""
    with suppress(InputError):
        run = store.get(name)
        if created is None or run.record().created == created:
            return run
    return next((run for run in store.all() if run.readable() and run.record().created == created), None)


@action
def cancel(page: Page, slot: str) -> None:
    if job := page.job(slot):
        job.cancel()
        job.finished.wait(1)

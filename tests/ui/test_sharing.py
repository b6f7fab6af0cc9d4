"""Who can do what, over real HTTP on loopback. Only the call that opens the tunnel is faked."""

import errno
import inspect
import re
import runpy
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import gradio as gr
import pytest
from gradio import tunneling
from gradio_client import Client
from gradio_client.exceptions import AppError
from safetensors.torch import load_file

from studio.errors import InputError
from studio.ui import access, server
from studio.ui.answer import TABS
from studio.ui.page import ACTIONS
from studio.ui.server import running
from tests.support.pictures import pair_files, write_zip
from tests.support.running import ROOT, free_range, trained, until
from tests.support.visitor import Visitor, errors, links_in, page_of

pytestmark = pytest.mark.slow

LOOKING_ONLY = {"runs.show", "runs.tick", "strip.watch"}


@pytest.fixture
def run(studio, pairs, quick):
    studio.datasets.create("private", "pairs", studio.datasets.uploads_from(pairs))
    return trained(studio, "pairs-starter", "private", quick)


@pytest.fixture
def launched(monkeypatch):
    """Each Blocks that is built."""
    built, build = [], server.build
    monkeypatch.setattr(server, "build", lambda site: built.append(build(site)) or built[-1])
    return built


def stored(studio):
    files = (path for path in studio.workspace.root.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path: path.read_bytes() for path in files}


def routes_of(routes, prefix=""):
    for route in routes:
        if included := getattr(route, "original_router", None):
            yield from routes_of(included.routes, prefix + route.include_context.prefix)
        for method in getattr(route, "methods", None) or ():
            yield method, re.sub(r"{.*?}", "x", prefix + route.path)


def test_a_stranger_gets_nothing_and_a_viewer_reaches_no_route_that_changes_anything(launched, run, shared, studio):
    stranger, viewer, before = Visitor(shared), Visitor(shared, "viewer"), stored(studio)
    routes = set(routes_of(launched[0].app.routes))
    assert {("POST", "/gradio_api/upload"), ("GET", "/diptych/file/x")} < routes

    def reached(visitor, refusal):
        found = set()
        for method, path in sorted(routes, key=lambda route: route[1] == access.SIGN_OUT):  # that one last
            with visitor.http.stream(method, path) as answer:
                found |= {f"{method} {path.rstrip('/') or '/'}"} if answer.status_code != refusal else set()
        return found

    public = reached(stranger, 401)
    looks = {"GET /", "HEAD /", "GET /assets/x", "GET /static/x", "GET /theme.css", "GET /favicon.ico"}
    assert public == looks | {"POST /login", "POST /diptych/sign-out", "GET /gradio_api/startup-events"}
    assert run.name not in stranger.http.get("/").text
    assert viewer.http.post("gradio_api/component_server", files={"f": b"x"}).status_code == 403
    assert {route for route in reached(viewer, 403) - public if not route.startswith("GET")} == {
        "POST /gradio_api/component_server"
    }
    assert stranger.send({"state": {"tab": "runs"}}).status_code == 401
    assert stored(studio) == before


def test_a_viewer_is_refused_by_every_handler_that_changes_anything(run, shared, studio):
    viewer, before = Visitor(shared, "viewer"), stored(studio)
    values = {"run": run.name, "tab": "use", "dataset": "private", "preset": "pairs-starter", "format": "lora"}
    values["created"] = run.record().created
    assert len(ACTIONS) > 25

    for name, handler in ACTIONS.items():
        parameters = list(inspect.signature(handler).parameters.values())[1:]
        arguments = {p.name: values.get(p.name, "1") for p in parameters if p.kind is not p.VAR_KEYWORD}
        reply = viewer.ask(name, arguments, run=run.name, dataset="private")

        assert errors(reply) == ("" if name in LOOKING_ONLY else "A viewer can watch, but change nothing."), name
        assert reply["state"]["tab"] in ("monitor", "runs")
    for endpoint in launched_endpoints(shared):
        assert viewer.http.post(f"gradio_api/call/{endpoint}", json={"data": [run.name]}).status_code == 403
    assert stored(studio) == before


def test_a_viewer_fires_no_event_and_fetches_no_picture_of_the_owners_forms(launched, run, shared, studio):
    owner, viewer = Visitor(shared, "owner"), Visitor(shared, "viewer")  # both name the same session
    owner.ask(tab="use", run=run.name, dataset="private")
    configs = [owner.http.get("config").json()]
    for number, listener in launched[0].fns.items():
        if listener.renderable:
            owner.fire(number).raise_for_status()
            configs.append(owner.outcome()["render_config"])
    events = {event["id"] for config in configs for event in config["dependencies"]}
    components = [component for config in configs for component in config["components"]]
    [pad] = [one["props"] for one in components if one["props"].get("elem_id") == "pad"]
    shared.window("s").pending.append(lambda page: page.say("for the owner"))
    before = stored(studio)

    assert len(events) > len(configs[0]["dependencies"]) + 30
    assert {viewer.fire(event).status_code for event in events} == {403}
    assert viewer.http.get("gradio_api/queue/data", params={"session_hash": "s"}).status_code == 403
    paper = f"gradio_api/file={pad['value']['background']['path']}"
    assert [visitor.http.get(paper).status_code for visitor in (owner, viewer)] == [200, 403]
    # The editor's takes files, and the gate refuses a viewer's.
    assert {name for one in components for name in one["props"].get("server_fns") or ()} == {"ask", "accept_blobs"}
    assert "Sketch pad" not in viewer.http.get("config").text
    assert [len(visitor.ask()["messages"]) for visitor in (viewer, owner)] == [0, 1]
    assert stored(studio) == before


def test_an_event_of_a_form_that_has_just_been_replaced_is_still_answered(launched, run, shared):
    owner, events = Visitor(shared, "owner"), []
    owner.ask(tab="use", run=run.name)
    render = [number for number, listener in launched[0].fns.items() if listener.renderable][-1]
    for _ in range(2):
        owner.fire(render)
        events.append(
            {event["id"] for event in owner.outcome()["render_config"]["dependencies"] if event["backend_fn"]}
        )

    assert events[0].isdisjoint(events[1])
    assert owner.fire(min(events[0])).status_code == 200


def launched_endpoints(site):
    names = [name[1:] for name in Visitor(site, "owner").http.get("gradio_api/info").json()["named_endpoints"]]
    assert {"upload", "plan", "start", "poll", "stop", "download"} <= set(names)
    return names


def test_a_viewer_fetches_the_previews_and_no_other_file_and_sees_no_secret(run, shared, studio):
    owner, viewer, stranger = Visitor(shared, "owner"), Visitor(shared, "viewer"), Visitor(shared)
    run.update(error=f"{studio.workspace.root} is full")
    own, seen = ([visitor.ask(tab=tab) for tab in TABS] for visitor in (owner, viewer))
    owners_links, viewers_links = (set().union(*map(links_in, replies)) for replies in (own, seen))

    assert {owner.http.get(link).status_code for link in owners_links} == {200}
    assert {viewer.http.get(link).status_code for link in owners_links} == {404}
    assert {stranger.http.get(link).status_code for link in owners_links | viewers_links} == {401}
    assert {viewer.http.get(link).content for link in viewers_links} <= {
        p.read_bytes() for p in run.previews.rglob("*.png")
    }
    assert len(viewers_links) >= 4
    for path in (run.log, run.folder / "run.json", ROOT / "app.py"):
        assert {visitor.http.get(f"gradio_api/file={path}").status_code for visitor in (viewer, owner)} == {403}
    secrets = [str(studio.workspace.root), *shared.logins.passwords.values()]
    assert not [secret for secret in secrets for reply in seen if secret in page_of(reply)]
    assert "https://example.gradio.live" in page_of(own[0])


def test_while_shared_even_the_owner_names_no_path_outside_the_allowed_folders(
    run, shared, studio, pairs, quick, bases
):
    owner, out = Visitor(shared, "owner"), str(pairs)
    for path in (out, out + "-absent", f"{studio.workspace.root}/../..", "~", f"{bases.root}/../{pairs.name}"):
        for action in ("data.read_folder", "train.look_in"):
            assert "while the studio is shared" in errors(owner.ask(action, {"folder": path})), path
    for key in ("base", "base_config", "controlnet", "init_lora"):
        for action, arguments in (("train.start", {}), ("train.save", {"title": "x"})):
            assert "while the studio is shared" in errors(owner.ask(action, arguments, values={key: out}))
    assert "while the studio is shared" in errors(owner.ask("train.sweep", {"key": "base", "values": f"starter,{out}"}))
    assert "while the studio is shared" in errors(
        owner.ask("runs.clone", {"run": run.name, "key": "base", "value": out})
    )
    for action in ("data.receive", "use.receive"):
        assert "did not arrive" in errors(owner.ask(action, {"files": [["a.png", f"{out}/0_input.png"]]}, run=run.name))

    client = Client(shared.address, auth=("owner", shared.logins.passwords["owner"]), analytics_enabled=False)
    for request, said in (
        (("pairs-starter", out), "shared"),
        ((str(ROOT / "presets" / "pairs-starter.yaml"), "private"), "shared"),
        (("pairs-starter", "private", {"trust_remote_code": True}), "Unknown setting"),
    ):
        with pytest.raises(AppError, match=said):
            client.predict(*request, api_name="/start")
    assert client.predict("pairs-starter", "private", quick, api_name="/plan")["status"] == "valid"
    assert "tiny-sdxl" in page_of(until(lambda: owner.ask(tab="train")))
    assert len(studio.runs()) == 1


def test_the_documented_client_example_works(shared, studio, tmp_path, monkeypatch, capsys):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "api.md").read_text("utf-8"), re.DOTALL)
    (tmp_path / "example.py").write_text(example, "utf-8")
    data = write_zip(tmp_path / "pairs.zip", pair_files(4, 64))
    monkeypatch.setattr(sys, "argv", ["", shared.address, str(data), shared.logins.passwords["owner"]])

    runpy.run_path(str(tmp_path / "example.py"))

    assert "lora_unet_input_blocks_0_0.alpha" in load_file(capsys.readouterr().out.splitlines()[-1])
    assert [(run["run"], run["status"]) for run in studio.runs()] == [("My-pairs", "stopped")]


def test_wrong_passwords_are_slowed_even_in_parallel(shared, monkeypatch):
    monkeypatch.setattr(access, "FIRST_DELAY", 0.1)
    guessers, began = [Visitor(shared) for _ in range(5)], time.monotonic()
    with ThreadPoolExecutor(5) as pool:
        answers = list(pool.map(lambda visitor: visitor.sign_in("owner", shared.logins.passwords["viewer"]), guessers))

    assert time.monotonic() - began >= 0.1 + 0.2 + 0.4 + 0.8
    assert {answer.status_code for answer in answers} == {400}
    assert Visitor(shared, "owner").ask(tab="data")["state"]["tab"] == "data"


@pytest.mark.filterwarnings("ignore:A page on")
def test_a_name_may_have_a_capital_and_signing_out_ends_only_that_browsers_login(shared):
    leaving, staying = Visitor(shared, "viewer"), Visitor(shared, "viewer")
    staying.sign_in(" Viewer ", shared.logins.passwords["viewer"]).raise_for_status()
    kept = dict(leaving.http.cookies)
    assert leaving.http.post(access.SIGN_OUT, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    assert access.SIGN_OUT in page_of(leaving.ask())

    assert leaving.http.post(access.SIGN_OUT).headers["location"] == "/"

    leaving.http.cookies = kept
    assert leaving.send({}).status_code == 401
    assert "viewing only" in page_of(staying.ask())


def test_passwords_are_strong_unless_the_user_sets_their_own(monkeypatch):
    made = [password for _ in range(2) for password in access.Logins().passwords.values()]
    assert (len(set(made)), min(map(len, made))) == (4, 20)
    monkeypatch.setenv("DIPTYCH_VIEWER_PASSWORD", "blåbär och mjölk")
    assert access.Logins().passwords["viewer"] == "blåbär och mjölk"
    monkeypatch.setenv("DIPTYCH_OWNER_PASSWORD", "short")
    with pytest.raises(InputError, match="DIPTYCH_OWNER_PASSWORD needs at least"):
        access.Logins()


def test_listening_beyond_loopback_needs_a_login_too(studio, tunnel, monkeypatch):
    launch = gr.Blocks.launch  # the test's own server stays on loopback
    monkeypatch.setattr(gr.Blocks, "launch", lambda self, **given: launch(self, **given | {"server_name": "127.0.0.1"}))
    monkeypatch.setattr(server, "free_port", lambda host, first, real=server.free_port: real("127.0.0.1", first))
    with running(studio, free_range(), host="0.0.0.0") as site:
        assert Visitor(site).send({}).status_code == 401
    assert (studio.boundary.folders, tunnel.calls) == ([studio.workspace.root], [])


@pytest.mark.parametrize(
    ("error", "said"),
    [
        (FileNotFoundError(errno.ENOENT, "No such file", tunneling.BINARY_PATH), "An antivirus often removes it"),
        (RuntimeError("Could not get share link from Gradio API Server."), "Check the network"),
    ],
)
def test_when_the_tunnel_fails_the_local_studio_works_and_says_why(error, said, studio, tunnel):
    tunnel.error = error
    with running(studio, free_range(), share=True) as site:
        until(lambda: site.tunnel.problem)
        page = page_of(Visitor(site, "owner").ask(tab="data"))
    assert said in page
    assert "Try the sample" in page


def test_unshared_a_busy_port_picks_the_next_and_another_page_cannot_drive_the_studio(studio, tunnel):
    with socket.create_server(("127.0.0.1", 0)) as busy, running(studio, port := busy.getsockname()[1]) as site:
        assert port < int(site.address.rstrip("/").rpartition(":")[2]) < port + 100
        user, message = Visitor(site, "owner"), {"action": "data.sample"}
        for headers in (
            {"Origin": "https://elsewhere.example"},
            {"Origin": "http://127.0.0.1:1"},
            {"Origin": "null"},
            {"Sec-Fetch-Site": "cross-site"},
            {"Host": "rebound.example", "Origin": "http://rebound.example"},
        ):
            assert user.send(message, headers=headers).status_code == 403
        assert "frame-ancestors 'none'" in user.http.get("/").headers["content-security-policy"]
        assert user.send({}, headers={"Origin": site.address.rstrip("/")}).status_code == 200
    assert (studio.datasets.library.all(), tunnel.calls) == ([], [])

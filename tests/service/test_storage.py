import os
import shutil
import subprocess
import sys
import threading

import pytest

from studio.errors import InputError, StudioError
from studio.models.diffusion import bases
from studio.models.diffusion.catalog import FAMILIES
from studio.runs.exports import list_exports
from studio.service import Studio
from studio.ui.scratch import launch_folder
from tests.support.own_files import write_hollow
from tests.support.running import ROOT, command, finished, trained, until, weights

BLOCK = 2**16


def put(path, used=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.urandom(BLOCK))
    if used:
        os.utime(path, (used, used))
    return path


def on_disk(folder):
    stats = [path.lstat() for path in folder.rglob("*") if not path.is_dir()]
    return sum({s.st_ino: 512 * s.st_blocks if hasattr(s, "st_blocks") else s.st_size for s in stats}.values())


def test_links_count_once_and_a_trim_frees_what_it_promised(studio, toy, home, tmp_path, monkeypatch):
    run = trained(studio, "toy")
    studio.close()
    monkeypatch.setenv("GRADIO_TEMP_DIR", "")
    run.data.mkdir(exist_ok=True)
    os.link(put(home / "cache/originals/linked.png"), run.data / "linked.png")
    os.link(put(home / "cache/encoded/vae-1/a.safetensors"), tmp_path / "backup")
    own = [put(run.folder / "history/1/result.png"), put(home / "bases/mine.safetensors"), run.data / "linked.png"]
    with launch_folder(studio.workspace) as live:
        own.append(put(live / "uploads/dropped.png"))
        spare = ["originals/spare.png", "encoded/vae-1/b.safetensors", "launches/dead/a.png", "measuring-x/a.png"]
        spare = [put(home / "cache" / name) for name in (*spare, "../bases/12ab/base-widened.safetensors")]
        usage, before = studio.storage.measure(), on_disk(home)
        assert sum(usage.totals.values()) == before
        assert usage.runs[run.name]["history"] == usage.totals["run_data"] == BLOCK
        items = [item for item in (*usage.cache, *usage.exports, *usage.bases) if not item.kept]
        assert studio.storage.trim([item.key for item in items]) == (sum(item.bytes for item in items), [])
        assert before - on_disk(home) == sum(item.bytes for item in items) + BLOCK  # the backup's block is not freed
        assert [path.exists() for path in (*own, *spare)] == [True] * 4 + [False] * 5
    assert list_exports(run) == []
    assert studio.export(run).result().path.is_file()


@pytest.mark.parametrize("how", ["gone", "damaged", "needed", "queued"])
def test_an_export_that_is_needed_or_cannot_be_made_again_is_not_trimmed(studio, toy, how):
    (export,) = list_exports(run := trained(studio, "toy"))
    (shown,) = studio.storage.measure().exports
    file = run.checkpoint_folder(export.step) / "weights.safetensors"
    if how == "gone":
        shutil.rmtree(file.parent)
    elif how == "damaged":
        file.write_bytes(file.read_bytes()[:-4] + b"rust")
    elif how == "needed":
        other = trained(studio, "toy")
        other.write_record(other.record().model_copy(update={"settings": {"base": str(export.path)}}))
    else:
        run.update(status="queued")
    freed, (why,) = studio.storage.trim([shown.key])
    assert (freed, export.path.is_file()) == (0, True)
    assert {"queued": "not over"}.get(how, how) in why
    if how in ("needed", "queued"):
        with pytest.raises(StudioError, match="stays"):
            studio.storage.check_unneeded(run, export.folder.name)
    else:  # only its own Delete removes it
        assert [item.last_copy for item in studio.storage.measure().exports] == [True]


def test_the_entries_used_longest_ago_go_when_a_run_ends(studio, toy, home):
    names = ["encoded/vae-1/old", "features/net/older", "unpacked/new.png", "encoded/text-1/newer"]
    paths = [put(home / "cache" / name, used) for name, used in zip(names, (20, 10, 30, 40), strict=True)]
    Studio().storage.cache.set_limit(2.9 * BLOCK / 1e9)
    finished(studio.train("toy"))
    studio.close()
    assert [path.exists() for path in paths] == [False, False, True, True]


def test_a_training_keeps_its_cache_from_every_other_studio(studio, toy, home):
    arrived, release = toy.hold_at(2)
    run, other = studio.start("toy"), Studio()
    assert arrived.wait(60)
    entry = put(home / "cache/encoded/vae-1/a")
    try:
        other.storage.cache.set_limit(0)
        other.storage.cache.keep_to_limit()
        assert other.storage.trim(["encoded"]) == (0, ["Latents and caption embeddings stay: in use."])
    finally:
        release.set()
    finished(studio.wait(run))
    until(lambda: not entry.exists())


def test_a_killed_process_no_longer_holds_the_cache(studio, home):
    entry = put(home / "cache/unpacked/a.png")
    hold = "import sys, pathlib, studio.files as f; f.use_until_exit(pathlib.Path(sys.argv[1]), 'unpacked')"
    arguments = [sys.executable, "-c", f"{hold}; print(flush=True); input()", home / "cache"]
    with subprocess.Popen(arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT) as child:
        child.stdout.readline()
        assert studio.storage.trim(["unpacked"])[0] == 0
        child.kill()
    until(lambda: not studio.storage.cache.in_use("unpacked"))
    assert (studio.storage.trim(["unpacked"]), entry.exists()) == ((BLOCK, []), False)


def test_polls_neither_wait_for_a_measurement_nor_repeat_it(studio, home, monkeypatch):
    calls, release, usage = [], threading.Event(), studio.storage.measure()
    monkeypatch.setattr(studio.storage, "measure", lambda: (calls.append(1), release.wait(60), usage)[-1])
    assert [studio.storage.latest() for _ in range(3)] == [(None, True)] * 3
    release.set()
    until(lambda: studio.storage.latest() == (usage, False))
    assert (studio.storage.latest(), len(calls)) == ((usage, False), 1)
    put(home / "datasets/new/a.png")
    until(lambda: not studio.storage.latest()[1])
    assert len(calls) == 2


def test_the_command_trims_and_keeps_the_limit(studio, home):
    put(home / "cache/features/net/a")
    assert command("storage", "--limit", "2.5")[1]["totals"]["cache"] == BLOCK
    for wrong in ("-1", "lots", "nan", ""):
        with pytest.raises(InputError, match="cache_limit"):
            studio.storage.cache.set_limit(wrong)
    status, said = command("storage", "--trim")
    assert (status, said["freed"], said["cache"], said["cache_limit"]) == (0, BLOCK, [], 2.5)
    (home / "storage.json").write_text("[")
    assert studio.storage.cache.limit() == 10


@pytest.mark.slow
def test_a_run_that_needs_more_than_the_limit_resumes_exactly_and_can_be_tried(studio, quick, pairs, tmp_path):
    settings, cache = quick | {"steps": 4, "schedule": "constant"}, studio.storage.cache
    whole = trained(studio, "pairs-starter", pairs, settings)
    for entry in (entries := cache.entries("encoded")):
        os.utime(entry, (1, 1))
    run = trained(studio, "pairs-starter", pairs, settings | {"steps": 2})
    assert entries
    assert all(entry.stat().st_mtime > 1 for entry in entries if entry.parent.name.startswith("vae"))
    cache.set_limit(0)
    cache.keep_to_limit()
    assert cache.entries("encoded") == []
    finished(studio.wait(studio.resume(run, {"steps": 4})))
    assert weights(run) == weights(whole)
    picture, drawn = next(pairs.rglob("*.png")), []
    for name in "ab":  # the second try has the loaded model, whose cache has gone meanwhile
        drawn.append(studio.apply(run, [picture], tmp_path / name).result()[0].read_bytes())
        assert cache.trim("encoded")
    assert drawn[0] == drawn[1]


def test_a_listed_checkpoint_is_read_again_only_when_it_has_changed(studio, tmp_path, monkeypatch):
    read, real = [], bases.read_header
    monkeypatch.setattr(bases, "read_header", lambda path: read.append(path.name) or real(path))
    (folder := tmp_path / "models").mkdir()
    write_hollow(folder / "a.safetensors", {FAMILIES[0].marker: [2]})
    write_hollow(folder / "b.safetensors", {"lora_up": [2]})
    first = studio.models(folder)
    assert (studio.models(folder), read) == (first, ["a.safetensors", "b.safetensors"])
    assert "a LoRA" in first[1][1]
    shutil.copyfile(folder / "a.safetensors", folder / "b.safetensors")
    assert (studio.models(folder)[1][1].traits, read[2:]) == (first[0][1].traits, ["b.safetensors"])


def test_pictures_from_a_parquet_file_stay_while_a_report_may_name_them(studio, pairs, tmp_path):
    import pyarrow
    from pyarrow import parquet

    cells = [{"bytes": path.read_bytes()} for path in sorted(pairs.rglob("*.png"))[:2]]
    parquet.write_table(pyarrow.table({"image": cells, "text": ["a", "b"]}), tmp_path / "set.parquet")
    studio.datasets.create("set", "images", [("set.parquet", tmp_path / "set.parquet")])
    studio.storage.cache.set_limit(0)
    studio.storage.cache.keep_to_limit()
    assert [len(studio.storage.cache.entries(kind)) for kind in ("unpacked", "measurements")] == [2, 0]

"""A run whose pairs have two inputs: its controls, its previews, and its use on new pictures."""

from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from studio.data.pictures.buckets import bucket_for
from studio.errors import InputError
from studio.models.diffusion.family import Family
from studio.runs.outputs import how_made
from studio.runs.previews import preview_files
from studio.service import Studio, results
from studio.service.more_inputs import references
from studio.service.report import write_report
from studio.service.self_test.picture_models import in_miniature
from studio.ui.views.history import inputs_of
from tests.support import tiny
from tests.support.pictures import write, write_zip
from tests.support.running import command, open_task, trained
from tests.support.two_inputs import colour, files, material, painted, shapes

pytestmark = pytest.mark.slow
BRIEF = tiny.QUICK | {"steps": 2, "lr": 0.0005, "held_out": 3, "preview_count": 3}
DIRECT = BRIEF | {"crop": 32, "latent_steps": 1, "perceptual_model": ""}


def pixels(picture):
    return np.asarray(picture if isinstance(picture, Image.Image) else Image.open(picture), int)


def test_the_starter_learns_shapes_from_one_input_and_colours_from_the_other(studio, tmp_path):
    settings = {"resolution": 64, "steps": 40, "warmup_steps": 10}
    run = trained(studio, "pairs-starter", write(tmp_path / "data", files(80)), settings)

    figures = studio.summary(run)["metrics"]
    assert figures["psnr"] - figures["psnr_wrong_input"] >= 3
    assert figures["psnr"] - figures["psnr_wrong_input2"] >= 3
    assert results.verdict(run).good

    new = write(tmp_path / "new", {"plan.png": shapes("new"), "0.png": material(100), "1.png": material(101)})
    inside = pixels(shapes("new")) > 0
    for own, other in ((0, 1), (1, 0)):
        (made,) = studio.apply(run, [new / "plan.png"], new / "out", more_inputs={2: new / f"{own}.png"}).result()
        drawn = pixels(made)
        near, far = (np.linalg.norm(drawn[inside].mean(axis=0) - colour(100 + one)) for one in (own, other))
        assert near < far / 2
        assert drawn[inside].mean() > 1.5 * drawn[~inside].mean()


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    """A direct run on shapes that line up and a material that does not."""
    folder = tmp_path_factory.mktemp("two")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DIPTYCH_HOME", str(folder / "home"))
        with Studio() as studio:
            run = trained(studio, "pairs-quick", write(folder / "data", files(12)), DIRECT)
            yield SimpleNamespace(studio=studio, run=run)


@pytest.fixture
def asked(monkeypatch):
    """Every request that a model is given."""
    requests, generate = [], Family.generate

    def spy(self, given, *rest):
        requests.extend(given)
        return generate(self, given, *rest)

    monkeypatch.setattr(Family, "generate", spy)
    return requests


def test_each_control_exchanges_one_input_and_previews_show_both(two):
    sets = open_task(two.studio, two.run).validation_examples()

    assert [*sets] == ["val_loss", "val_loss_wrong_input", "val_loss_wrong_input2"]
    for right, *wrongs in zip(*sets.values(), strict=True):
        for position, wrong in enumerate(wrongs):
            assert wrong.inputs[position].identity != right.inputs[position].identity
            assert wrong.with_input(position, right.inputs[position]) == right
    assert two.studio.summary(two.run)["metrics"].keys() >= {"psnr_wrong_input2", "structure_wrong_input2"}
    sizes = {role: Image.open(path).size for role, path in preview_files(two.run, 2, 0).items()}
    assert sizes == dict.fromkeys(["input", "before", "after", "target"], (64, 64)) | {
        "input2": bucket_for((96, 48), 64)
    }


def test_a_reference_that_all_pairs_share_is_not_judged_however_it_was_saved(studio, quick, tmp_path):
    data = write(tmp_path / "data", files(8, shared=True))
    for path in (data / "control2").iterdir():
        (text := PngImagePlugin.PngInfo()).add_text("for", path.name)
        material(0).save(path, pnginfo=text)

    summary = studio.summary(trained(studio, "pairs-starter", data, quick))

    assert [name for name in summary["metrics"] if "wrong_input2" in name] == []
    assert "psnr_wrong_input" in summary["metrics"]
    assert "Every pair has the same input 2, so no wrong picture could be tried" in summary["verdict"]["message"]


def test_every_control_is_announced_before_the_text_encoder_goes(two, asked, tmp_path):
    task = open_task(two.studio, two.run)
    announced = [*task.requests(), *task.other_requests()]

    for count in (1, 2, 3):
        task.preview_first(count, tmp_path)

    def content(request):
        return request.prompt, *(input.tobytes() for input in request.inputs)

    assert {*map(content, asked)} == {*map(content, announced)}
    assert len(announced) > 6


@pytest.mark.parametrize("family", ["klein", "qwen-edit"])
def test_an_edit_model_reads_a_reference_in_its_own_shape(studio, bases, asked, tmp_path, family):
    settings = BRIEF | {"base": str(bases.folder(family)), "resolution": 128}
    new = write(tmp_path / "new", {"plan.png": shapes(0, (48, 96)), "oak.png": material(0, (300, 100))})

    with in_miniature(family):
        run = trained(studio, "pairs-starter", write(tmp_path / "data", files(8)), settings)
        (made,) = studio.apply(run, [new / "plan.png"], new / "out", more_inputs={2: new / "oak.png"}).result()

    assert "psnr_wrong_input2" in studio.summary(run)["metrics"]
    assert asked[-1].shapes == tuple(bucket_for(size, 128) for size in ((48, 96), (48, 96), (300, 100)))
    assert Image.open(made).size == (48, 96)


@pytest.mark.parametrize("finish", ["auto", "detail", "tiles"])
def test_nothing_is_cropped_from_a_reference(two, asked, tmp_path, finish):
    strip = Image.new("RGB", (400, 50), "white")
    strip.paste("red", (0, 0, 50, 50))
    new = write(tmp_path, {"plan.png": shapes(0, (100, 150)), "strip.png": strip})

    job = two.studio.apply(two.run, [new / "plan.png"], new, {"finish": finish}, more_inputs={2: new / "strip.png"})

    assert Image.open(job.result()[0]).size == (100, 150)
    for request in (asked[0], *(asked[1:] if finish == "tiles" else ())):
        assert request.inputs[1].getpixel((2, 2)) == (255, 0, 0)


def test_a_batch_gives_the_same_results_however_its_inputs_come(two, tmp_path, monkeypatch):
    plans, materials = {"a.png": shapes(20), "b.png": shapes(21)}, {"a.png": material(20), "b.png": material(21)}
    together = {f"control{n}/{name}": one for n, each in ((1, plans), (2, materials)) for name, one in each.items()}
    write(tmp_path / "both", together | {"control1/c.png": shapes(22), "target/a.png": painted(20, 20)})
    write(tmp_path / "plans", plans)
    write_zip(tmp_path / "materials.zip", materials | {"d.png": material(23)})

    def applied(*arguments):
        status, found = command("apply", two.run.folder, *arguments, "--out", "out")
        assert status == 0, found
        return [pixels(path).tobytes() for path in found["outputs"]], found["left_out"]

    monkeypatch.chdir(tmp_path)
    by_folders, left_out = applied("both")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a_output.png", "b_output.png"]
    matched, unused = applied("plans", "--input2", "materials.zip")
    shared, nothing = applied("plans", "--input2", "both/control2/a.png")

    assert (by_folders, len(matched)) == (matched, 2)
    assert (shared[0] == matched[0], shared[1] == matched[1], nothing) == (True, False, {})
    assert left_out == {
        "control1/c.png": "no picture of input 2 is named like it",
        "target/a.png": "it is not named as one of the inputs",
    }
    assert [*unused] == ["d.png"]
    status, found = command("grid", two.run.folder, "plans/a.png", "--input2", "both/control2/b.png", "--out", "out")
    assert (status, len(found["outputs"])) == (0, 1)
    assert command("grid", two.run.folder, "--out", "out")[0] == 0


@pytest.mark.parametrize(
    ("inputs", "more", "said"),
    [
        ("a.png", {}, "reads 2 inputs, and input 2 is missing. Name its picture or folder with --input2"),
        ("a.png", {2: "a.png", 3: "a.png"}, "reads 2 inputs, so it has no use for input 3"),
        ("a.png", {1: "a.png", 2: "a.png"}, "reads 2 inputs, and 3 were given"),
        ("three", {}, "no use for input 3"),
        ("a.png", {2: "others"}, "a.png: no picture of input 2 is named like it"),
        ("a.png", {2: "broken.png"}, "broken.png"),
        ("a.png", {2: "absent.png"}, "absent.png does not exist"),
    ],
)
def test_too_few_or_too_many_inputs_are_refused(two, tmp_path, inputs, more, said):
    names = ["a.png", "others/b.png", "others/c.png", *(f"three/control{number}/a.png" for number in (1, 2, 3))]
    write(tmp_path, dict.fromkeys(names, shapes(0)) | {"broken.png": b"no picture"})
    more = {number: tmp_path / name for number, name in more.items()}

    with pytest.raises(InputError, match=said):
        two.studio.apply(two.run, [tmp_path / inputs], tmp_path / "out", more_inputs=more).result()
    assert not (tmp_path / "out").exists()


def test_a_run_with_one_input_refuses_a_second(studio, pairs, quick, tmp_path):
    run, picture = trained(studio, "pairs-starter", pairs, quick), write(tmp_path, {"a.png": shapes(0)}) / "a.png"

    for flags, said in ((["--input2", picture], "reads 1 input, so"), (["--input2", picture] * 2, "takes one picture")):
        status, found = command("apply", run.name, picture, *flags, "--out", tmp_path / "out")
        assert (status, said in found["errors"][0]) == (2, True)


def test_the_report_and_a_comparison_name_each_input(two, tmp_path):
    write_report(two.run, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    other = two.studio.run(two.studio.wait(two.studio.clone(two.run, {"seed": 1}))["run"])

    assert page.count("<figcaption>Input 2</figcaption>") == 3
    assert "Likeness to target, wrong input 2" in page
    assert [*two.studio.compare([two.run, other]).examples[0].given] == ["input", "input2", "target"]


def test_the_history_keeps_every_input_and_draws_the_same_again(two, tmp_path):
    own = {"a_0.png": shapes(20), "a_1.png": material(20), "b_0.png": shapes(21), "b_1.png": material(21)}
    write(tmp_path, own | {"oak.png": material(30)})
    waiting = {2: ("oak.png", tmp_path / "oak.png")}

    def record(uploads):
        return two.studio.tries.record(two.run, uploads, more_inputs=waiting).result()

    matched = record([(name, tmp_path / name) for name in own])
    again, shared = record(inputs_of(matched)), record([(name, tmp_path / name) for name in ("a_0.png", "b_0.png")])

    assert [one.more_inputs for one in matched.results] == [{2: "inputs2/a_1.png"}, {2: "inputs2/b_1.png"}]
    assert [one.more_inputs for one in shared.results] == [{2: "inputs2/oak.png"}] * 2
    assert shared.path("inputs2/oak.png").read_bytes() == (tmp_path / "oak.png").read_bytes()
    for first, second in zip(matched.results, again.results, strict=True):
        assert matched.path(first.file).read_bytes() == again.path(second.file).read_bytes()


def test_a_waiting_picture_serves_what_a_batch_leaves_without_one_and_the_batch_is_in_order(two, tmp_path):
    own = {f"new/control1/site{n}.png": shapes(n) for n in (10, 2, 9)}
    own |= {f"new/control2/site{n}.png": material(n) for n in (9, 10)}
    write(tmp_path, own | {"oak.png": material(30)})
    uploads, waiting = [(name, tmp_path / name) for name in own], {2: ("oak.png", tmp_path / "oak.png")}

    entry = two.studio.tries.record(two.run, uploads, more_inputs=waiting).result()

    assert [(one.name, one.more_inputs[2]) for one in entry.results] == [
        ("new/site2_output.png", "inputs2/oak.png"),
        ("new/site9_output.png", "inputs2/new/control2/site9.png"),
        ("new/site10_output.png", "inputs2/new/control2/site10.png"),
    ]
    assert (entry.left_out, {name for name, _ in inputs_of(entry)}) == ({}, {*own})


def test_the_input_that_lines_up_leads_even_if_it_is_the_second(studio, quick, asked, tmp_path):
    swapped = {name.replace("l1", "l9").replace("l2", "l1").replace("l9", "l2"): one for name, one in files(8).items()}
    run = trained(studio, "pairs-starter", write(tmp_path / "data", swapped), quick)
    new = write(tmp_path / "new", {"plan.png": shapes(0, (48, 72)), "oak.png": Image.new("RGB", (90, 30), "red")})
    assert references(run) == (True, False)

    (made,) = studio.apply(run, [new / "plan.png"], tmp_path / "out", more_inputs={1: new / "oak.png"}).result()
    assert (made.name, Image.open(made).size) == ("plan_output.png", (48, 72))
    assert asked[-1].inputs[0].getpixel((5, 5)) == (255, 0, 0)
    with pytest.raises(InputError, match="Leave out --input2, and give input 1, the reference, with --input1"):
        studio.apply(run, [new / "plan.png"], tmp_path / "out", more_inputs={2: new / "oak.png"}).result()
    assert studio.tries.record(run, [], grid=True).result().results[0].more_inputs.keys() == {1}


def test_a_second_input_that_lines_up_is_cropped_with_a_note(studio, quick, tmp_path):
    aligned = files(8) | {f"control2/{number}.png": painted(number, 99) for number in range(8)}
    run = trained(studio, "pairs-starter", write(tmp_path / "data", aligned), quick)
    new = write(tmp_path / "new", {"plan.png": shapes(0, (128, 128)), "wide.png": painted(0, 1, (128, 64))})

    (made,) = studio.apply(run, [new / "plan.png"], new / "out", more_inputs={2: new / "wide.png"}).result()

    assert "psnr_input2" in studio.summary(run)["metrics"]
    assert how_made(made).sentence.endswith("Input 2 has to line up, so it was cropped to this shape.")


def test_with_only_references_the_result_has_the_targets_shape(studio, quick, tmp_path):
    unaligned = files(8) | {f"control1/{number}.png": shapes(number, (40, 100)) for number in range(8)}
    run = trained(studio, "pairs-starter", data := write(tmp_path / "data", unaligned), quick)
    given, more = [data / "control1/0.png"], {2: data / "control2/0.png"}

    (made,) = studio.apply(run, given, tmp_path / "out", more_inputs=more).result()

    assert (references(run), Image.open(made).size) == ((True, True), (64, 64))
    with pytest.raises(InputError, match="takes an input that lines up"):
        studio.apply(run, given, tmp_path / "out", {"finish": "detail"}, more_inputs=more).result()

"""The dataset that a configuration names, from the command line and from a drop."""

import json

import pytest

from studio.cli import main
from studio.data.pictures.names import parse
from studio.errors import InputError
from studio.foreign.dataset import as_source
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from studio.service import converting
from tests.support import pictures
from tests.support.foreign import converted, fates, gui, kohya, photo, toolkit

SUBSETS = """
[general]
resolution = 64
caption_extension = ".tags"
[[datasets]]
[[datasets.subsets]]
image_dir = '.\\data\\test'
num_repeats = 3
class_tokens = "zqx mug/cup"
[[datasets.subsets]]
image_dir = "data/10_more"
caption_prefix = "zqx,"
enable_wildcard = true
[[datasets.subsets]]
image_dir = "data/others"
is_reg = true
class_tokens = "mug"
"""
TRAINING = 'network_dim = 2\ndataset_config = "D:\\\\lora\\\\set.toml"\npretrained_model_name_or_path = "starter"\n'
READ = {
    ("a", ("red",), 3, False),
    ("b", ("zqx mug/cup",), 3, False),
    ("a", ("zqx, one", "zqx, two"), 1, False),
    ("r", ("mug",), 1, True),
}


@pytest.fixture
def project(tmp_path):
    files = {f"data/{name}.png": photo(n) for n, name in enumerate(["test/a", "test/b", "10_more/a", "others/r"])}
    files |= {"data/test/a.tags": "red\nnot read", "data/test/b.txt": "not read", "data/10_more/a.tags": "one\ntwo"}
    pictures.write(tmp_path / "project", files | {"set.toml": SUBSETS, "mugs.toml": TRAINING})
    return tmp_path / "project"


def examples(report):
    assert not any(item.held_out for item in report.items)
    return {
        (parse(item.target.name).stem, tuple(item.captions), item.repeats, item.regularisation) for item in report.items
    }


def inspected(conversion, scratch):
    assert conversion.data_problems == []
    recipe = get_recipe(conversion.preset.recipe)
    return recipe.inspect(as_source("a", conversion.subsets, scratch), recipe.settings(resolution=64), Progress())


def test_subsets_keep_their_repeats_captions_and_roles(project, tmp_path):
    conversion = converted(project, "mugs.toml", TRAINING)
    assert examples(inspected(conversion, tmp_path)) == READ
    assert any("b.txt" in note.text for note in conversion.having("approximated"))


def test_numbered_folders_are_read_as_kohya_reads_them(tmp_path):
    names = ["img/05_zqx mug/a", "img/05_zqx mug/old/b", "img/spare/c", "classes/1_mug/r"]
    pictures.write(tmp_path, {f"{name}.png": photo(n) for n, name in enumerate(names)})
    conversion = gui(tmp_path, train_data_dir=r"C:\work\img", reg_data_dir=str(tmp_path / "classes"))
    assert examples(inspected(conversion, tmp_path)) == {("a", ("zqx mug",), 5, False), ("r", ("mug",), 1, True)}
    [note] = [note for note in conversion.notes if note.key == "train_data_dir"]
    assert f"taken to mean {tmp_path / 'img'}" in note.text
    assert "2 pictures outside" in note.text
    assert "not on this computer" in gui(tmp_path, train_data_dir="C:/a/img", reg_data_dir="C:/b/img").data_problems[0]


@pytest.mark.parametrize(("folder", "setting", "own"), [("pics", 10, 1), ("10_pics", None, 10)])
def test_repeats_count_once_with_this_dataset_or_another(tmp_path, folder, setting, own):
    pictures.write(tmp_path, {f"{folder}/a.png": photo(0)})
    conversion = converted(
        tmp_path, "a.toml", f'[[datasets]]\n[[datasets.subsets]]\nimage_dir="{folder}"\nnum_repeats=10'
    )
    assert (conversion.preset.values.get("repeats"), inspected(conversion, tmp_path).items[0].repeats) == (setting, own)


def test_one_folder_at_several_resolutions_is_read_once(tmp_path):
    pictures.write(tmp_path, {"pics/a.png": photo(0)})
    each = '[[datasets]]\nresolution = {}\n[[datasets.subsets]]\nimage_dir = "pics"\n'
    conversion = converted(tmp_path, "a.toml", each.format(512) + each.format([1024, 1024]))
    assert (len(conversion.subsets), conversion.preset.values["resolutions"]) == (1, [512])


@pytest.mark.parametrize("masked", [True, False])
def test_conditioning_pictures_are_masks_or_inputs(tmp_path, masked):
    pictures.write(
        tmp_path, {"pics/a.jpg": photo(0), "beside/a.png": photo(1), "m.json": '{"x/a": {"caption": "c", "tags": "t"}}'}
    )
    lines = f'train_data_dir="pics"\nconditioning_data_dir="beside"\nin_json="m.json"\nmasked_loss={json.dumps(masked)}'
    [item] = inspected(kohya(tmp_path, lines), tmp_path).items
    assert ((item.mask if masked else item.input).path, item.caption) == (tmp_path / "beside/a.png", "c, t")
    assert not (item.input if masked else item.mask)


def test_ai_toolkits_control_paths_make_pairs_whatever_the_files_are_called(tmp_path):
    stems, folders = ("x_before", "y"), ("sketch", "render", "depth", "alpha")
    pictures.write(
        tmp_path, {f"{f}/{s}.png": photo(4 * m + n) for n, f in enumerate(folders) for m, s in enumerate(stems)}
    )
    pictures.write(tmp_path, {"sketch/y.txt": "two\nlines", "sketch/_controls/y.png": photo(9)})
    dataset = {
        "folder_path": "sketch",
        "control_path": ["render", "depth"],
        "mask_path": "alpha",
        "default_caption": "d",
    }
    conversion = toolkit(tmp_path, model={"arch": "flux2_klein_4b"}, datasets=[dataset])
    items = inspected(conversion, tmp_path).items
    for item, stem in zip(items, stems, strict=True):
        assert [one.path for one in (item.target, *item.inputs, item.mask)] == [
            tmp_path / f / f"{stem}.png" for f in folders
        ]
    assert [item.caption for item in items] == ["d", "two lines"]
    assert fates(toolkit(tmp_path, datasets=[dataset]))["datasets[1].control_path"] == "lost"


def test_each_folder_may_have_a_trigger_word_of_its_own(tmp_path):
    pictures.write(tmp_path, {"p/a.png": photo(0), "p/a.txt": "a [trigger] mug", "q/deep/a.png": photo(1)})
    datasets = [{"folder_path": "p", "trigger_word": "zqx"}, {"folder_path": "q"}]
    conversion = toolkit(tmp_path, trigger_word="ohwx", datasets=datasets)
    assert [item.caption for item in inspected(conversion, tmp_path).items] == ["a zqx mug", "ohwx"]
    assert "trigger" not in conversion.preset.values


def test_a_drop_imports_the_dataset_once_and_can_be_saved_as_a_preset(studio, project):
    uploads = studio.datasets.uploads_from(project)
    name, dataset = converting.receive(uploads, studio.datasets, Progress())
    recipe = get_recipe("images")
    assert examples(studio.datasets.report(dataset, recipe, recipe.settings(), Progress())) == READ
    assert converting.receive(uploads, studio.datasets, Progress())[1].name == dataset.name
    assert sorted(converting.configurations_among(uploads)) == ["project/mugs.toml", "project/set.toml"]
    assert "mugs" not in [preset.name for preset in studio.presets()]
    assert studio.save_preset("Mine", name, {"steps": 5}).values.items() >= {"rank": 2, "steps": 5}.items()
    (project / "data/test/a.tags").write_text("blue")
    assert converting.receive(uploads, studio.datasets, Progress())[1].name != dataset.name


@pytest.mark.parametrize(
    ("files", "said"), [({"a.png": "x"}, "go on the Data tab"), ({"a.toml": TRAINING, "b.toml": TRAINING}, "Several")]
)
def test_a_drop_needs_one_configuration(studio, tmp_path, files, said):
    pictures.write(tmp_path / "drop", files)
    with pytest.raises(InputError, match=said):
        converting.receive(studio.datasets.uploads_from(tmp_path / "drop"), studio.datasets, Progress())


@pytest.mark.parametrize("key", ["train_data_dir", "dataset_config", "sample_prompts", "network_weights"])
def test_a_shared_studio_tells_nothing_of_what_lies_outside(studio, project, home, key):
    def told(path):
        pictures.write(home, {"a.toml": f"network_dim = 2\n{key} = '{path}'"})
        name, dataset = converting.receive([("a.toml", home / "a.toml")], studio.datasets, Progress())
        assert dataset is None
        return json.dumps(converting.kept(studio.workspace, name).as_json())

    studio.boundary.confine([home])
    there = project / ("data" if key == "train_data_dir" else "set.toml")
    for way in (there, home / ".." / there.relative_to(home.parent)):
        real, absent = told(way), told(str(way).replace("project", "pr0ject"))
        assert real == absent.replace("pr0ject", "project")
        assert "while the studio is shared" in real or key == "network_weights"  # which the plan refuses


@pytest.mark.slow
def test_the_command_line_plans_trains_and_resumes(studio, project, quick, pairs, capsys, home):
    def run(*words):
        changes = [f"--set={key}={value}" for key, value in {"base": quick["base"], "held_out": 0}.items()]
        status = main([*map(str, words), *(changes if "--resume" not in words else ()), "--json"])
        return status, json.loads(capsys.readouterr().out)

    (config := project / "mugs.toml").write_text(TRAINING + "max_train_epochs = 1\nnoise_offset = 0.1")
    status, plan = run("plan", config)
    assert (status, plan["steps"], plan["dataset"]["name"]) == (
        0,
        14,
        "mugs",
    )  # 3 + 3 + 1, and as many of regularisation
    assert [one["key"] for one in plan["conversion"]["keys"] if one["fate"] == "lost"] == ["noise_offset"]
    assert not home.exists()
    status, done = run("train", config, "--set=steps=2", "--set=preview_steps=1")
    assert (status, done["step"]) == (0, 2)
    assert "No counterpart: noise_offset." in " ".join(done["notes"])
    assert run("train", config, "--resume", "latest", "--set=steps=3")[1]["run"] == done["run"]

    (project / "data/others").rename(project / "moved")
    status, plan = run("plan", config)
    assert (status, "data/others, which is not on this computer" in plan["errors"][0]) == (2, True)
    assert run("plan", config, "--data", pairs)[0] == 0


def dropped(studio, folder):
    name, _ = converting.receive(studio.datasets.uploads_from(folder), studio.datasets, Progress())
    return name


def test_two_projects_with_files_of_one_name_stay_apart(studio, tmp_path):
    names = [dropped(studio, pictures.write(tmp_path / str(n), {"config.toml": f"network_dim = {n}"})) for n in (2, 8)]
    assert [converting.kept(studio.workspace, name).preset.values["rank"] for name in names] == [2, 8]


def test_the_dated_copies_of_kohyas_gui_yield_to_the_users_file_and_to_newer_ones(studio, tmp_path):
    copies = {f"model/config_lora-2024010{n}-101010.toml": f"network_dim = {n}" for n in (2, 3)}
    for files, rank in ((copies, 3), ({"mine.toml": "network_dim = 8"}, 8)):
        name = dropped(studio, pictures.write(tmp_path / "project", files))
        assert converting.kept(studio.workspace, name).preset.values["rank"] == rank


def test_a_moved_project_is_found_from_one_of_its_folders(tmp_path):
    pictures.write(tmp_path, {"img/2_mug/a.png": photo(0), "model/other.txt": "x"})
    assert len(gui(tmp_path / "model", train_data_dir=r"C:\work\img").subsets) == 1


def test_what_acts_only_on_the_files_dataset_is_not_called_carried_with_another(studio, project):
    def lost(preset, data):
        return {note.key.rpartition(".")[2] for note in studio.plan(preset, data).conversion.having("lost")}

    own = {"image_dir", "num_repeats", "class_tokens", "caption_prefix", "enable_wildcard", "is_reg"}
    assert lost(project / "mugs.toml", project / "data/others") == own
    name, dataset = converting.receive(studio.datasets.uploads_from(project), studio.datasets, Progress())
    assert lost(project / "mugs.toml", None) == lost(name, dataset) == set()


def test_a_drop_that_lacks_only_its_regularisation_pictures_keeps_the_others(studio, tmp_path):
    text = 'network_dim = 2\noutput_name = "Mug"\ntrain_data_dir = "D:/mug/img"\nreg_data_dir = "D:/shared/reg"'
    folder = pictures.write(tmp_path / "project", {"a.toml": text, "img/2_mug/a.png": photo(0)})
    name, dataset = converting.receive(studio.datasets.uploads_from(folder), studio.datasets, Progress())
    plan = studio.plan(name, dataset)
    assert (dataset.record()["title"], plan.report.count, fates(plan.conversion)["reg_data_dir"]) == ("Mug", 1, "lost")
    assert any("D:/shared/reg" in warning for warning in plan.warnings)
    assert any("D:/shared/reg" in error for error in studio.plan(folder / "a.toml").errors)


@pytest.mark.parametrize(
    ("prompt", "fate"), [("a [trigger] mug", "carried"), ("zqx", "carried"), ("a mug", "approximated")]
)
def test_a_sample_prompt_without_the_trigger_word_is_said_to_get_it(tmp_path, prompt, fate):
    assert fates(toolkit(tmp_path, trigger_word="zqx", sample={"prompts": [prompt]}))["sample.prompts"] == fate

import json
import tempfile
import zipfile
from pathlib import Path

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image, ImageChops

from studio.data.limits import MAX_INPUTS
from studio.data.pictures.cleaned import write_cleaned
from studio.data.pictures.input_joining import Joiner
from studio.data.pictures.input_names import read_input_names
from studio.data.pictures.names import parse
from studio.data.report import general_first
from studio.errors import InputError
from studio.progress import Progress
from studio.recipes.registry import get_recipe
from tests.support.generated import blurred, jsonl, parquet_of, scene
from tests.support.pictures import distance, found, inspect, pair, problems, write
from tests.support.running import command

sharing = settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])

FOLDERS = "control1/{}.png control2/{}.png target/{}.png"
# The inputs' names in their order, and then the target's.
LAYOUTS = [
    FOLDERS,
    "control_1/{}.png control_2/{}.jpg control_3/{}.png images/{}.jpg",
    "control/{}.png control2/{}.png target/{}.png",
    "control/{}.png control1/{}.png target/{}.png",
    "Input1/{}.png Input2/{}.png Output/{}.png",
    "condition_0/{}.png condition_1/{}.png gt/{}.png",
    "control9/{}.png control10/{}.png target/{}.png",
    "sketch/{}.png reference/{}.png render/{}.png",
    "drawings/{}.png materials/{}.png renders/{}.png",
    "{}_drawing.png {}_material.png {}_render.png",
    "ref1/{}.png ref2/{}.png target/{}.png",
    "control1/{}_render.png control2/{}_render.png target/{}_render.png",
    "control/{}_0.png control/{}_1.png control/{}_2.png images/{}.jpg",
    "control/{}_0000.png control/{}_0001.png images/{}.png",
    "control/{}_9.png control/{}_10.png images/{}.png",
    "{}_0.png {}_1.png {}.png",
    "{}_start.png {}_start2.png {}_end.png",
    "{}_input.png {}_ref.png {}_target.png",
    "input_{}.png ref_{}.png target_{}.png",
    "control_images/{}.png control_images/{}_control_1.png training_images/{}.png",
    "{}/input1.png {}/input2.png {}/input3.png {}/target.png",
    "_input/{}.png _input2/{}.png _target/{}.png",
]
COLUMNS = [
    "control_path_0 control_path_1 image_path",
    "control_path_9 control_path_10 image_path",
    "control_path control_path_1 image",
    "source_image reference_image edited_image",
    "image reference target",
    "image1 image2 target",
]
STEMS = ["1", "2", "10", "007", "villa", "Villa 2", "café", "IMG_0412", "house_a", "house_b", "ref_lamp", "x.y"]


def material(seed):
    return scene(seed + 500)[1].resize((40, 56))


def drawn(layout=FOLDERS, stems=range(4), second=material):
    """The files, and for each pair the names of its inputs and its target."""
    files, examples = {}, []
    for seed, stem in enumerate(stems):
        first, *further, target = names = [pattern.format(stem) for pattern in layout.split()]
        files[first], files[target] = scene(seed)
        files |= {name: second(seed + 50 * place) for place, name in enumerate(further)}
        examples.append(names)
    return files, examples


def read(tmp_path, files, *edits, paired=True):
    report = inspect(write(Path(tempfile.mkdtemp(dir=tmp_path)), files), paired, 48, edits)
    assert not report.discrepancies()
    return report


def examples_of(report):
    return sorted([*item["inputs"], item["target"]] for item in report.items_json())


def references_of(report):
    [kinds] = {tuple(picture.reference for picture in item.inputs) for item in report.usable}
    return list(kinds)


def fix(report, label):
    return next(one.edit for finding in report.findings for one in finding.fixes if one.label == label)


def exchanged(files, one, other):
    return files | {one: files[other], other: files[one]}


class Kept:
    def __init__(self, studio, tmp_path, files, zone=None):
        self.datasets, self.scratch = studio.datasets, tmp_path
        self.dataset = self.datasets.create("d", "pairs", self.uploads(files), zone=zone)

    def uploads(self, files):
        folder = write(Path(tempfile.mkdtemp(dir=self.scratch)), files)
        return [(name, folder / name) for name in files]

    def add(self, files, zone):
        return self.datasets.add(self.dataset, self.uploads(files), zone=zone)

    def edit(self, **edit):
        self.datasets.edit(self.dataset, edit)

    @property
    def report(self):
        recipe = get_recipe("pairs")
        report = self.datasets.report(self.dataset, recipe, recipe.settings(resolution=64), Progress())
        assert not report.discrepancies()
        return report


@pytest.fixture
def keep(studio, tmp_path):
    return lambda files, zone=None: Kept(studio, tmp_path, files, zone)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_its_inputs_in_order(layout, tmp_path):
    files, examples = drawn(layout, ["2", "10", "villa"] if "input_" in layout else ["2", "house_a", "house_b"])
    report = read(tmp_path, files)
    assert examples_of(report) == sorted(examples)
    assert references_of(report) == [False, *[True] * (len(examples[0]) - 2)]
    assert not problems(report)
    assert not report.files_left_out


@sharing
@given(data=st.data())
def test_a_pair_has_all_its_inputs_or_is_named(tmp_path, data):
    layout = data.draw(st.sampled_from(LAYOUTS))
    # input_house_a.png has a word for its side at each end, and the last one counts.
    possible = [stem for stem in STEMS if not (layout.startswith("input_") and stem.startswith("house"))]
    stems = data.draw(st.lists(st.sampled_from(possible), min_size=4, max_size=5, unique=True))
    files, examples = drawn(layout, stems)
    *inputs, target = lacking = examples.pop(data.draw(st.integers(0, 3)))
    place = data.draw(st.integers(1, len(inputs)))
    del files[lacking[place - 1]]

    report = read(tmp_path, files)

    assert examples_of(report) == sorted(examples)
    [finding] = problems(report)
    assert (finding.kind, finding.message.split(" is missing")[0]) == ("missing-input", f"Input {place}")
    assert target in finding.files
    assert report.files_left_out.keys() == set(lacking) & files.keys()


@given(
    word=st.sampled_from(["control", "Control_", "input ", "cond-", "conditioning_images_"]),
    numbers=st.lists(st.integers(0, 30), min_size=2, max_size=MAX_INPUTS, unique=True),
    stems=st.lists(st.sampled_from(STEMS), min_size=2, unique=True),
    sets=st.sampled_from([[""], ["top/"], ["train/", "val/"]]),
    random=st.randoms(),
)
@settings(max_examples=40)
def test_numbered_folders_join_their_own_pair_in_the_order_of_their_numbers(word, numbers, stems, sets, random):
    wanted = {
        f"{home}target/{stem}.png": [f"{home}{word}{number}/{stem}.png" for number in sorted(numbers)]
        for home in sets
        for stem in stems
    }
    names = [*wanted, *(name for inputs in wanted.values() for name in inputs)]
    random.shuffle(names)

    inputs = read_input_names([*map(parse, names)])

    joined = Joiner(inputs, {}).join([[parse(target), inputs.leading[own[0]]] for target, own in wanted.items()])
    assert [[files[number] for number in sorted(files)] for files in joined] == [own[1:] for own in wanted.values()]


@given(
    layout=st.sampled_from(
        [
            "input_{}.png target_{}.png",
            "input_{}.png target/{}.png",
            "input{}.png output{}.png",
            "house_input_{}.png house_target_{}.png",
            "input/house_{}.png target/house_{}.png",
            "control/{}_0.png images/{}.png",
            "input/input_{}.png target/target_{}.png",
            "input1/{}.png input2/x{}.png target/{}.png target/x{}.png",
            "input1/{}.png target1/{}.png input2/{}.png target2/{}.png",
            "ref_{}_input.png ref_{}_target.png",
            "input/{}.png reference/{}.png",
            "style{}/input.png style{}/target.png",
            "input{}/a.png input{}/a_render.png",
        ]
    ),
    numbers=st.lists(st.integers(0, 12), min_size=2, max_size=6, unique=True),
)
@settings(max_examples=120)
def test_numbers_in_the_names_of_pairs_with_one_input_make_no_second_one(layout, numbers):
    names = [parse(pattern.format(number)) for number in numbers for pattern in layout.split()]
    assert read_input_names(names).numbers == {}


def test_inspect_lists_the_inputs_and_dumps_each_in_its_own_shape(tmp_path):
    data = write(tmp_path / "d", drawn()[0])
    status, report = command("inspect", data, "--recipe", "pairs", "--dump", tmp_path / "dump")
    first = report["items"][0]
    assert (status, first["input"], first["inputs"]) == (0, "control1/0.png", ["control1/0.png", "control2/0.png"])
    assert Image.open(tmp_path / "dump" / "0_input2.png").size == (40, 56)


def listed(columns, rows=range(4)):
    files, examples = drawn("one/x{}.png two/{}y.png three/z{}z.png", rows)
    return files, examples, [dict(reversed([*zip(columns.split(), names, strict=True)])) for names in examples]


@pytest.mark.parametrize("columns", COLUMNS)
def test_a_table_s_columns_give_the_inputs_in_the_order_of_their_numbers(columns, tmp_path):
    files, examples, rows = listed(columns)
    text = "\n".join(";".join(cells) for cells in (rows[0], *(row.values() for row in rows)))
    for table in ({"t.jsonl": jsonl(rows)}, {"t.csv": text}):
        report = read(tmp_path, files | table)
        assert (examples_of(report), problems(report)) == (examples, [])


def test_a_cell_may_list_the_inputs_and_a_parquet_file_may_hold_them(tmp_path):
    files, examples, _ = listed(COLUMNS[0])
    rows = [{"image": target, "edit_image": inputs} for *inputs, target in examples]
    assert examples_of(read(tmp_path, files | {"t.json": json.dumps(rows)})) == examples
    rows = [dict(zip(("control_1", "control_2", "target"), map(files.get, own), strict=True)) for own in examples]
    inside = read(tmp_path, {"train.parquet": parquet_of(rows)})
    assert [[p.size for p in item.inputs] for item in inside.usable] == [[(48, 48), (40, 56)]] * 4


@pytest.mark.parametrize("cell", ["", "two/gone.png"])
def test_a_row_that_lacks_an_input_is_named(cell, tmp_path):
    files, examples, rows = listed(COLUMNS[0])
    rows[0]["control_path_1"] = cell
    report = read(tmp_path, files | {"t.jsonl": jsonl(rows)})
    assert examples_of(report) == examples[1:]
    assert found(report, "missing-input")[0].message.startswith("Input 2 is missing for three/z0z.png")
    assert [finding.files[1:] for finding in found(report, "missing")] == ([[cell]] if cell else [])


def test_a_column_of_paths_that_lead_nowhere_is_no_input(tmp_path):
    files, examples = drawn("one/x{}.png two/z{}.png")
    rows = [
        {"input": input, "source": f"old/s{at}.jpg", "target": target} for at, (input, target) in enumerate(examples)
    ]
    report = read(tmp_path, files | {"t.jsonl": jsonl(rows)})
    assert (examples_of(report), found(report, "missing")) == (examples, [])


@pytest.mark.parametrize("second", ["reference/wood.png", "control2/wood.png", "_input2/wood.png", "control2/{}.png"])
def test_a_shared_reference_is_no_duplicate_and_ties_no_pairs_together(second, tmp_path):
    layout = f"control1/{{}}.png {second} target/{{}}.png"
    files, examples = drawn(layout, range(9), lambda _: scene(700)[1])
    report = read(tmp_path, files)
    assert (examples_of(report), references_of(report)) == (examples, [False, True])
    assert (problems(report), found(report, "duplicate")) == ([], [])
    assert (len({item.group for item in report.usable}), len(report.held_out)) == (9, 2)


def test_rows_may_share_a_few_references_and_a_sketch_in_two_materials_stays_on_one_side(tmp_path):
    files = drawn("one/{}.png two/{}.png", range(6))[0] | {f"m/{n}.png": material(n) for n in range(2)}
    rows = [{"input": f"one/{n}.png", "reference": f"m/{n % 2}.png", "target": f"two/{n}.png"} for n in range(6)]
    files["two/again.png"] = ImageChops.invert(files["two/0.png"])
    rows.append(rows[0] | {"reference": "m/1.png", "target": "two/again.png"})
    report = read(tmp_path, files | {"t.jsonl": jsonl(rows)})
    assert (report.count, len({item.group for item in report.usable}), problems(report)) == (7, 6, [])


def test_a_reference_above_the_split_serves_both_sides(tmp_path):
    files = {
        f"{part}/{name}": one
        for part in ("train", "val")
        for name, one in drawn("input/{}.png target/{}.png")[0].items()
    }
    report = read(tmp_path, files | {"reference/wood.png": material(0)})
    assert [item.inputs[1].name for item in report.usable] == ["reference/wood.png"] * 8


def test_the_first_input_may_be_the_shared_one(tmp_path):
    files, examples = drawn("control2/{}.png control1/room.png target/{}.png", second=lambda _: material(0))
    report = read(tmp_path, files)
    assert examples_of(report) == [[second, first, target] for first, second, target in examples]
    assert references_of(report) == [True, False]


@pytest.mark.parametrize(
    ("second", "is_reference"),
    [
        (lambda seed: blurred(scene(seed)[1]), False),
        (lambda seed: scene(seed + 500)[1], True),
        (lambda seed: Image.new("RGB", (48, 48), (40 * seed, 90, 30)), True),
    ],
    ids=["blurred", "another scene", "a swatch"],
)
def test_an_input_of_the_target_s_shape_is_judged_by_its_content(second, is_reference, tmp_path):
    report = read(tmp_path, drawn(second=second)[0])
    assert (references_of(report), problems(report)) == ([False, is_reference], [])


def test_what_an_input_is_can_be_corrected_and_undone(keep):
    kept = keep(drawn()[0])
    kept.edit(**fix(kept.report, "Input 2 should line up"))
    assert (references_of(kept.report), len(found(kept.report, "shape"))) == ([False, False], 4)
    kept.dataset.undo()
    assert (references_of(kept.report), found(kept.report, "shape")) == ([False, True], [])
    with pytest.raises(InputError, match="no input 3"):
        kept.edit(op="reference", input=3)
    kept.edit(**fix(kept.report, "Use only input 1"))
    assert references_of(kept.report) == [False]
    assert kept.report.files_left_out.keys() == {f"control2/{n}.png" for n in range(4)}
    with pytest.raises(InputError, match="single input"):
        kept.edit(op="reference", input=1)


def test_any_one_input_can_be_kept_alone(keep):
    files, examples = drawn("control2/{}.png control1/{}.png target/{}.png")
    kept = keep(files)
    assert "Input 2 is from control2/." in kept.report.layout
    kept.edit(**fix(kept.report, "Use only input 2"))
    assert (examples_of(kept.report), problems(kept.report)) == ([[own[0], own[2]] for own in examples], [])
    assert kept.report.files_left_out == {own[1]: "an input that is not used" for own in examples}
    with pytest.raises(InputError, match="an input that is not used would become the target"):
        kept.edit(op="swap")
    with pytest.raises(InputError, match="no input 3"):
        kept.edit(op="only_input", input=3)
    kept.edit(**fix(kept.report, "Use 2 inputs"))
    assert references_of(kept.report) == [True, False]


def test_the_choices_about_the_whole_dataset_come_before_the_findings_about_its_files(tmp_path):
    report = read(tmp_path, drawn()[0], {"op": "reference", "input": 2, "on": False})
    assert [finding.kind for finding in general_first(report.findings)][:2] == ["inputs", "shape"]


def test_the_reasons_for_leaving_files_out_can_follow_their_numbers(tmp_path):
    files = drawn()[0]
    files["control2/nine.png"] = files.pop("control2/3.png")
    assert read(tmp_path, files).account[0].reasons == "2 for lack of an input; 1 as an input that is not used"


def lined_up(count=5):
    files = {}
    for n in range(count):
        files[f"control1/{n}.png"], files[f"target/{n}.png"] = pair(n)
        files[f"control2/{n}.png"] = pair(n)[1].convert("L")
    return files


def test_a_shifted_second_input_is_moved_alone_unless_it_is_a_reference(keep):
    files = lined_up()
    kept = keep(files | {"control2/1.png": ImageChops.offset(files["control2/1.png"], 9, 0)})
    assert "control2/1.png" in found(kept.report, "misaligned")[0].message
    kept.edit(**fix(kept.report, "Line them up"))
    assert [bool(picture.warp) for picture in kept.report.usable[1].inputs] == [False, True]
    assert not found(kept.report, "misaligned")
    kept.dataset.undo()
    kept.edit(op="reference", input=2)
    assert not found(kept.report, "misaligned")


@pytest.mark.parametrize(
    ("folder", "label"),
    [("control1", "Exchange only input 1"), ("control2", "Exchange only input 2"), ("target", "Exchange targets")],
)
def test_whichever_picture_went_astray_can_be_put_back(folder, label, keep):
    kept = keep(exchanged(files := lined_up(), f"{folder}/0.png", f"{folder}/1.png"))
    kept.edit(**fix(kept.report, label))
    assert not problems(kept.report)
    for item in kept.report.usable:
        [n] = [n for n in range(5) if distance(item.target.load(), files[f"target/{n}.png"]) == 0]
        assert [distance(p.load(), files[f"control{at}/{n}.png"]) for at, p in enumerate(item.inputs, 1)] == [0, 0]


def test_a_swap_moves_the_first_input_and_never_makes_a_reference_the_target(keep):
    kept = keep(drawn()[0])
    kept.edit(op="pair", pairs=[["control2/1.png", "target/0.png"]])
    kept.edit(op="swap", keys=["target/0.png"])
    assert ["target/0.png", "control2/1.png", "control1/0.png"] in examples_of(kept.report)
    with pytest.raises(InputError, match="cannot be a target"):
        kept.edit(op="pair", pairs=[["control1/2.png", "control2/3.png"]])
    kept.edit(op="reference", input=1)
    with pytest.raises(InputError, match="a reference would become the target"):
        kept.edit(op="swap")


@pytest.mark.parametrize("in_a_table", [False, True])
def test_a_pair_is_excluded_unpaired_and_paired_again_with_all_its_inputs(in_a_table, keep):
    files, examples, rows = listed(COLUMNS[0]) if in_a_table else (*drawn(), None)
    kept = keep(files | ({"t.jsonl": jsonl(rows)} if rows else {}))
    key, (first, _, target) = kept.report.items[0].key, examples[0]
    for op in ("exclude", "unpair"):
        kept.edit(op=op, keys=[key])
        assert (examples_of(kept.report), [*kept.report.files_left_out]) == (
            examples[1:],
            [*sorted(examples[0], key=[*files].index)],
        )
        assert not found(kept.report, "missing-input")
        if op == "exclude":
            kept.dataset.undo()
    kept.edit(op="pair", pairs=[[first, target]])
    assert (examples_of(kept.report), found(kept.report, "orphan")) == (examples, [])


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 2, 0), (2, 0, 1)])
def test_the_zones_take_their_files_in_any_order(order, keep):
    zones = ["input", "input2", "target"]
    files, examples = drawn(" ".join(f"_{zone}/{{}}.png" for zone in zones))
    drops = [({f"{n}.png": files[f"_{zones[at]}/{n}.png"] for n in range(4)}, zones[at]) for at in order]
    kept = keep(*drops[0])
    assert [kept.add(*drop) for drop in drops[1:]] == [[], []]
    assert (examples_of(kept.report), kept.report.files_left_out) == (examples, {})
    assert kept.add({"1.png": scene(9)[0]}, "input") == ["_input/1.png"]


def test_a_zone_corrects_or_supplies_the_input_of_its_number(keep):
    files = drawn()[0]
    missing = files.pop("control2/3.png")
    kept = keep(files)
    assert kept.add({"1.png": material(9)}, "input2") == ["control2/1.png"]
    kept.add({"three.png": missing}, "input2")
    assert (kept.report.count, found(kept.report, "orphan")[0].files) == (3, ["_input2/three.png"])
    kept.dataset.undo()
    kept.add({"3.png": missing}, "input2")
    assert (kept.report.count, kept.report.files_left_out) == (4, {})


def test_a_folder_of_unknown_name_is_offered_as_an_input(tmp_path):
    files, examples = drawn("room/{}.png chair/{}.png target/{}.png")
    assert examples_of(read(tmp_path, files, fix(read(tmp_path, files), "Use them as an input"))) == examples


def test_inputs_past_the_limit_are_named(tmp_path):
    files, examples = drawn(" ".join([*(f"control{n}/{{}}.png" for n in range(MAX_INPUTS + 1)), "target/{}.png"]), "ab")
    report = read(tmp_path, files)
    assert examples_of(report) == [[*names[:MAX_INPUTS], names[-1]] for names in examples]
    assert [finding.files for finding in problems(report)] == [[names[-2] for names in examples]]


def test_a_caption_may_lie_beside_any_input(tmp_path):
    captions = {"control1/0.txt": "first", "control2/1.txt": "second", "target/2.txt": "own", "control2/2.txt": "own"}
    report = read(tmp_path, drawn()[0] | captions)
    assert ([item.caption for item in report.items], report.files_left_out) == (["first", "second", "own", ""], {})


def test_single_pictures_leave_out_folders_of_inputs_but_keep_numbered_variants(tmp_path):
    files, examples = drawn()
    assert [item.target.name for item in read(tmp_path, files, paired=False).items] == [own[-1] for own in examples]
    assert read(tmp_path, drawn("images/{}_0.png images/{}_1.png images/{}.png")[0], paired=False).count == 12
    assert read(tmp_path, drawn("style1/{}.png style2/{}.png images/{}.png")[0], paired=False).count == 12


def test_a_stray_numbered_input_is_an_orphan(tmp_path):
    report = read(tmp_path, drawn("input/{}.png target/{}.png")[0] | {"input/1_2.png": scene(30)[0]})
    assert ([picture.name for picture in report.orphans], report.input_count) == (["input/1_2.png"], 1)


def test_two_finished_variants_of_a_sketch_are_not_its_inputs(tmp_path):
    files = {}
    for n in range(4):
        files[f"{n}.png"], files[f"{n}_0.png"] = pair(n)
        files[f"{n}_1.png"] = ImageChops.invert(pair(n)[1])
    assert [inputs for *inputs, _ in examples_of(read(tmp_path, files))] == [[f"{n}.png"] for n in range(4)]


@pytest.mark.parametrize("second", ["control2/{}.png", "reference/wood.png"])
def test_the_cleaned_zip_reads_back_as_the_same_dataset(second, tmp_path):
    files = drawn(f"control1/{{}}.png {second} target/{{}}.png", ["a", "a_1", "b_end", "10"])[0] | {"target/a.txt": "a"}
    # Its content would make the first input line up, so only the ZIP's own note can say otherwise.
    before = read(tmp_path, files, {"op": "reference", "input": 1}, {"op": "hold_out", "keys": ["target/10.png"]})

    write_cleaned(before, tmp_path / "d.zip", Progress())

    with zipfile.ZipFile(tmp_path / "d.zip") as archive:
        archive.extractall(tmp_path / "out")
    after = inspect(tmp_path / "out", resolution=48)

    def content(report):
        return sorted(
            (i.caption, i.held_out, [(p.size, p.load().tobytes()) for p in i.pictures]) for i in report.usable
        )

    assert (content(after), references_of(after), after.dropped) == (content(before), [True, True], [])
    [entry] = yaml.safe_load((tmp_path / "out" / "ai-toolkit.yaml").read_text())
    assert entry["control_path"] == ["control1", "control2"]


def test_a_dataset_s_own_note_on_references_is_read_or_named(tmp_path):
    files = drawn()[0]
    assert references_of(read(tmp_path, files | {"Diptych.TOML": "references = [true, true]"})) == [True, True]
    report = read(tmp_path, files | {"diptych.toml": "references = yes"})
    assert (references_of(report), problems(report)[0].files) == ([False, True], ["diptych.toml"])

"""The Use tab for a run that reads two inputs."""

import base64

import pytest
from playwright.sync_api import expect

from studio.runs import history
from studio.runs.more_inputs import kept_inputs
from studio.runs.sketch import kept_sketch
from tests.browser.test_workbench import on_show, pixels
from tests.support.pictures import encoded, write
from tests.support.running import trained, until
from tests.support.two_inputs import colour, files, material, shapes

pytestmark = [pytest.mark.browser, pytest.mark.slow]

DROP = """(place, files) => {
  const dataTransfer = new DataTransfer();
  for (const [name, content] of Object.entries(files)) {
    const bytes = Uint8Array.from(atob(content), c => c.charCodeAt());
    dataTransfer.items.add(new File([bytes], name, { type: "image/png" }));
  }
  place.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
}"""


# The pad's place changes size while the editor starts, as it does when the components under it arrive late.
LATE_LAYOUT = """() => {
  const { set } = Object.getOwnPropertyDescriptor(globalThis, "__PIXI_APP__");
  Object.defineProperty(globalThis, "__PIXI_APP__", { set(app) {
    const init = app.init.bind(app);
    app.init = async (options) => {
      document.getElementById("more-inputs").style.marginTop = "60px";
      await new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)));
      await init(options);
    };
    set(app);
  } });
}"""


def drop(user, files):
    sent = {name: base64.b64encode(content).decode() for name, content in files.items()}
    user.see("#input2 :is(img, button)").last.evaluate(DROP, sent)


def second_inputs(entry):
    return [result.more_inputs[2].removeprefix("inputs2/") for result in entry.results]


def is_painted_in(entry, seed, index=0):
    """Its brightest part is in about this material's colour."""
    drawn = pixels(entry.path(entry.results[index].file)).reshape(-1, 3)
    bright = drawn[drawn.max(axis=1) > 0.8 * drawn.max()].mean(axis=0)
    return abs(bright - colour(seed)).max() < 70


def test_two_inputs_go_through_the_pad_the_history_and_a_batch(studio, address, visit, tmp_path):
    settings = {"resolution": 64, "steps": 60, "latent_steps": 60, "perceptual_model": "", "preview_count": 2}
    run = trained(studio, "pairs-quick", write(tmp_path / "data", files(60)), settings)
    new = write(tmp_path / "new", {"oak.png": material(100), "notes.png": b"no picture", "plan.png": shapes(100)})
    user = visit(address)
    user.tab("Monitor")
    expect(user.see(".diptych")).to_contain_text("Input 2")
    user.tab("Use")
    user.pad_ready()

    user.upload(new / "plan.png", "[data-view=use_drop]")
    expect(user.page.get_by_text("input 2 is missing. Add a picture under Input 2")).to_be_visible()
    user.see("#input2").locator("input[type=file]").set_input_files(new / "notes.png")
    expect(user.page.get_by_text("notes.png cannot be read")).to_be_visible()
    expect(user.see("#input2")).to_contain_text("Drop or choose one picture")
    user.see("#input2").locator("input[type=file]").set_input_files(new / "oak.png")
    expect(user.see("#input2 img[src*='.jpg']")).to_be_visible()
    user.pad_ready()
    user.press("Draw")
    oak = on_show(user, run)
    assert (oak.inputs[0].name, second_inputs(oak), is_painted_in(oak, 100)) == ("plan.png", ["oak.png"], True)
    assert user.saved("Save input 2").path().read_bytes() == (new / "oak.png").read_bytes()

    # A drop on the place replaces its picture, and is not also taken for a new sketch.
    shown = user.see("#input2 img").get_attribute("src")
    drop(user, {"ash.png": encoded(material(101), "ash.png")})
    expect(user.see(f"#input2 img[src*='.jpg']:not([src='{shown}'])")).to_be_visible()
    assert history.heads(run) == [oak]
    user.page.reload()
    expect(user.see(".result img")).to_have_count(2)
    user.pad_ready()
    user.press("Draw")
    ash = on_show(user, run, oak)
    assert second_inputs(ash) == ["ash.png"]
    user.stroke("#pad", (0.3, 0.3), (0.6, 0.6))
    stroked = on_show(user, run, ash)
    assert (second_inputs(stroked), is_painted_in(stroked, 101), is_painted_in(stroked, 100)) == (
        ["ash.png"],
        True,
        False,
    )

    user.see(f"[data-key='{oak.id}'] .tile").click()
    expect(user.button("Back to your sketch")).to_be_visible()
    user.pad_ready()
    user.press("Checkpoints by strength")
    grid = on_show(user, run, stroked)
    assert second_inputs(grid) == ["oak.png"]

    batch = {f"control{n}/{seed}.png": make(seed) for n, make in ((1, shapes), (2, material)) for seed in (100, 101)}
    user.upload_folder(write(tmp_path / "site", batch), "[data-view=use_drop]")
    matched = on_show(user, run, grid)
    user.press("Draw these again")
    again = on_show(user, run, matched)
    for entry in (matched, again):
        assert [one.input.replace("inputs/site/control1", "site/control2") for one in entry.results] == second_inputs(
            entry
        )
        assert len(entry.results) == 2

    user.upload([new / "plan.png", tmp_path / "site/control1/101.png"], "[data-view=use_drop]")
    shared = on_show(user, run, again)
    assert second_inputs(shared) == ["oak.png"] * 2

    one_set = write(tmp_path / "set", {"hall_0.png": shapes(5), "hall_1.png": material(5)})
    user.upload(sorted(one_set.iterdir()), "[data-view=use_drop]")
    dropped = on_show(user, run, shared)
    user.pad_ready()
    user.press("Redraw a part")
    user.pad_ready("#mask")
    user.stroke("#mask", (0.4, 0.3), (0.4, 0.5))
    user.press("Redraw what is painted")
    redrawn = on_show(user, run, dropped)
    assert second_inputs(redrawn) == second_inputs(dropped) == ["hall_1.png"]

    user.press("A held-out input")
    held_out = on_show(user, run, redrawn)
    assert pixels(held_out.path(held_out.results[0].more_inputs[2])).shape == (48, 96, 3)
    user.see("#input2").get_by_role("button", name="Remove Image").click()
    until(lambda: user.page.wait_for_timeout(50) or not kept_inputs(run, [2]))
    user.press("Draw")
    expect(user.page.get_by_text("input 2 is missing")).to_be_visible()
    user.press("A held-out input")
    on_show(user, run, held_out)


def test_the_users_sketch_and_material_are_never_lost(studio, address, visit, quick, tmp_path, capfd):
    run = trained(studio, "pairs-starter", write(tmp_path / "data", files(8)), quick)
    user, oak = visit(address), encoded(material(100), "oak.png")

    def in_place():
        user.page.wait_for_timeout(50)
        return [name for name, _ in kept_inputs(run, [2]).values()]

    user.page.set_viewport_size({"width": 1366, "height": 600})
    user.tab("Monitor")
    plot, column = (user.see(one).bounding_box() for one in ("[data-key=plot]", ".monitor > .stack"))
    assert plot["y"] + plot["height"] <= column["y"] + column["height"] + 1
    assert max(line.bounding_box()["height"] for line in user.see(".score > div ~ .hint").all()) < 24

    user.page.evaluate(LATE_LAYOUT)
    user.tab("Use")
    user.pad_ready()
    canvas, place = (user.see(f"#pad {one}").first.bounding_box() for one in ("canvas", ".pixi-target"))
    assert canvas == pytest.approx(place, abs=1)
    expect(user.see("#input2")).to_contain_text("one picture")
    user.stroke("#pad", (0.5, 0.3), (0.5, 0.7))
    until(lambda: user.page.wait_for_timeout(50) or kept_sketch(run.folder))
    drop(user, {"oak.png": oak})
    expect(user.see("#input2 img")).to_be_visible()
    for refused, said in (
        ({"broken.jpg": oak[:40]}, "broken.jpg"),
        ({"a.png": oak, "b.png": oak}, "takes one picture"),
    ):
        drop(user, refused)
        expect(user.see(".toast.error", said)).to_be_visible()
        assert (in_place(), user.see("#input2 img").count()) == (["oak.png"], 1)

    user.press("A held-out input")
    held_out = on_show(user, run)
    assert in_place() != ["oak.png"]
    user.press("Back to your sketch")
    expect(user.button("Back to your sketch")).to_be_hidden()
    assert in_place() == ["oak.png"]

    batch = {f"control{n}/{seed}.png": make(seed) for n, make in ((1, shapes), (2, material)) for seed in (100, 101)}
    user.upload_folder(write(tmp_path / "site", batch), "[data-view=use_drop]")
    matched = on_show(user, run, held_out)
    user.fill("Prompt", "a barn")
    user.see(".history .tile", "2 pictures").click()  # it has nothing for the pad or for the place
    expect(user.field("Prompt")).to_have_value(matched.options.get("prompt", ""))

    # As another tab would, which shows an older result.
    user.page.add_init_script(
        f"localStorage['diptych-view'] = localStorage['diptych-view'].replace('{matched.id}', '{held_out.id}')"
    )
    user.page.reload()
    expect(user.see(f"[data-key='{matched.id}'] .tile.on")).to_be_visible()
    user.pad_ready()
    user.press("Draw")
    drawn = on_show(user, run, matched)
    assert (drawn.inputs[0].name, second_inputs(drawn)) == ("sketch.png", ["oak.png"])
    assert pixels(drawn.path(drawn.inputs[0].file)).std(axis=(0, 1)).max() > 1
    assert "Traceback" not in capfd.readouterr().err  # Gradio only prints a listener's failure

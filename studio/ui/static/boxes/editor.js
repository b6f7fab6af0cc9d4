// The box editor itself. ui/forms/box_editor.py describes its value and events.

class BoxEditor {
  photo = null;
  selected = null;
  spotlight = null;
  label = null;
  tool = "box";
  steps = new Steps();
  view = new Viewport();

  constructor(root, tell) {
    const canvases = [...root.querySelectorAll("canvas")];
    Object.assign(this, { root, tell });
    this.painter = new Painter(canvases, this.view);
    this.pictures = new Pictures(this.painter, () => this.refresh());
    this.pointer = new Pointer(this, canvases[1]);
    this.controls = new Controls(this, root);
    new ResizeObserver(([{ contentRect: { width, height } }]) => {
      if (!width) return; // another tab is open
      this.view.resize([width, height]);
      this.redraw();
    }).observe(canvases[1]);
  }

  show(value) {
    this.deferred = this.pointer.drag ? () => this.show(value) : null;
    if (this.deferred) return;
    const [before, photo] = [this.photo, value && (value.unsaved ?? []).reduce(withEdit, value)];
    this.photo = photo;
    this.root.hidden = !photo;
    if (!photo) return;
    if (photo.dataset !== before?.dataset) {
      this.steps.forget();
      this.controls.naming = null;
    }
    if (photo.id !== before?.id) this.open();
    else if (before.boxes.length !== photo.boxes.length || !before.boxes.every((thing) => this.find(thing))) this.steps.forget(photo.key);
    this.selected = this.selected && this.find(this.selected);
    if (!photo.classes.includes(this.label)) this.label = photo.classes[0] ?? null;
    if (!photo.focus) this.spotlight = null;
    else if (photo.focus.asked !== before?.focus?.asked) this.focus(photo.focus);
    this.refresh();
  }

  open() {
    Object.assign(this, { selected: null, spotlight: null, tool: "box" });
    this.view.size = this.photo.size;
    this.view.fit();
    this.pictures.forget();
  }

  focus({ box, label }) {
    if (this.photo.classes.includes(label)) this.label = label; // for the box that may be missing there
    const { width, height } = this.pointer.surface.getBoundingClientRect();
    if (width) this.view.resize([width, height]);
    this.view.frame(box);
    this.select(this.photo.boxes.find((thing) => sameThing(thing, { box, label })));
    this.spotlight = box;
  }

  get chosenClass() {
    return this.photo.classes.includes(this.selected?.label) ? this.selected.label : this.label;
  }

  find(thing) {
    const same = (other) => sameThing(thing, other);
    return this.photo.boxes.find(same) ?? this.photo.proposals.find(same) ?? null;
  }

  afterDrag() {
    this.deferred?.();
    this.refresh();
  }

  refresh() {
    if (!this.photo) return;
    this.controls.show();
    this.redraw();
  }

  redraw(scene = true) {
    this.sceneIsStale ||= scene;
    this.frame ??= requestAnimationFrame(() => {
      const { photo, painter, pointer, sceneIsStale } = this;
      Object.assign(this, { frame: null, sceneIsStale: false });
      if (!photo) return;
      this.pictures.want(photo, this.view.scale);
      if (sceneIsStale) painter.scene(photo, pointer.drag?.box && pointer.drag.thing);
      painter.overlay(photo, pointer.marks());
    });
  }

  apply(edit, select = null) {
    this.photo = withEdit(this.photo, edit);
    this.select(select && this.find(select));
    const { proposals, ...stored } = edit;
    // A step keeps a removed box's outline for its undo, but the dataset only needs to be told which box it is.
    if (edit.op === "boxes") stored.remove &&= stored.remove.map(({ label, box }) => ({ label, box }));
    this.tell("edit", { dataset: this.photo.dataset, edit: stored, proposals });
  }

  commit(change, select) {
    if (this.photo.original) return;
    const edit = { op: "boxes", key: this.photo.key, ...change };
    this.steps.record(this.photo, edit);
    this.apply(edit, select);
  }

  retrace(direction) {
    const edit = this.steps[direction]();
    if (!edit) return;
    this.apply(edit);
    if (edit.key !== this.photo.key) this.tell("select", { key: edit.key });
  }

  editClasses(change) {
    if (!change.add) this.steps.forget();
    this.apply({ op: "classes", ...change });
  }

  select(thing) {
    Object.assign(this, { selected: thing ?? null, spotlight: null });
    this.refresh();
  }

  use(tool) {
    this.tool = tool === "region" && this.photo.finished ? "box" : tool;
    if (this.tool === "region") this.select(null);
  }

  escape() {
    if (this.pointer.drag) return this.pointer.cancel();
    this.tool = "box";
    this.select(null);
  }

  // The new box is not selected, so that the next can begin right beside it and a digit picks that one's class.
  draw(box) {
    if (this.label === null) this.controls.askName("");
    else this.commit({ add: [{ label: this.label, box }] });
  }

  without(thing) {
    return this.photo.proposals.includes(thing) ? { reject: [thing.box] } : { remove: [asLabel(thing)] };
  }

  replace(thing, changed) {
    if (!sameThing(thing, changed)) this.commit({ ...this.without(thing), add: [asLabel(changed)] }, changed);
  }

  choose(label) {
    this.label = label;
    if (this.selected) this.replace(this.selected, { ...this.selected, label });
    this.refresh();
  }

  delete() {
    if (this.selected) this.commit(this.without(this.selected));
  }

  // The run's doubt that is in the spotlight, if it has not been answered yet.
  get doubt() {
    return this.spotlight && this.photo.focus?.kind ? this.photo.focus : null;
  }

  accept() {
    const { doubt, selected } = this;
    if (doubt?.kind === "unlabelled") this.answer({ add: [{ label: doubt.label, box: this.view.inside(doubt.box) }] });
    else if (doubt?.instead && selected) this.answer({ remove: [asLabel(selected)], add: [asLabel({ ...selected, label: doubt.instead })] });
    else if (this.photo.proposals.includes(selected)) this.commit({ add: [asLabel(selected)] });
  }

  dismiss() {
    if (this.doubt) this.answer({ reject: [this.doubt.box] });
  }

  // The doubt leaves the list, so its number is then the next one's.
  answer(change) {
    const { doubt } = this.doubt;
    this.commit(change);
    this.tell("select", { doubt });
  }

  // A proposal that only reaches into the region is accepted too, or that part of it would be learnt as background.
  finishRegion(region) {
    const inside = this.photo.proposals.filter(({ box }) => overlap(region, box) > 0);
    this.tool = "box";
    this.commit({ add: inside.map(asLabel), add_regions: [region] });
  }

  reopenRegion(region) {
    this.commit({ remove_regions: [region] });
  }

  // The main action. Regions say that the rest is not labelled, so it never finishes a photo that has any.
  proceed() {
    const { key, original, regions } = this.photo;
    if (original) this.tell("select", { key: original });
    else if (regions.length) this.tell("select", { after: key });
    else this.finish();
  }

  // Only a photo that has been seen can be finished.
  finish() {
    const { key, finished, proposals, classes } = this.photo;
    if (!this.painter.picture || !classes.length) return;
    if (!finished) this.commit({ add: proposals.map(asLabel), finished: true });
    this.tell("select", { after: key });
  }
}

const root = element.querySelector(".box-editor");
const editor = new BoxEditor(root, (event, data) => {
  trigger(event, data);
  root.dispatchEvent(new CustomEvent(`boxes-${event}`, { bubbles: true, detail: data }));
});
root.editor = editor;
watch("value", () => editor.show(props.value));
editor.show(props.value);
root.dispatchEvent(new Event("boxes-mounted", { bubbles: true }));

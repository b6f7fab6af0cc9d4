// The buttons round the photo, and the keys. Users' names reach the page only as text.

const SAVING = { saved: "Saved", saving: "Saving…", unsaved: "Not saved" };
const counted = (count, one, many) => `${count.toLocaleString()} ${count === 1 ? one : many}`;

const isBlank = ({ finished, original, regions, boxes, proposals }) => !finished && !original && !regions.length && !proposals.length && boxes.every((thing) => thing.crowd);

const NARROWEST_REGION = 3; // objects across, of which the strip along each edge takes one

// As on the Train tab, an object's length is what nine in ten of the largest class stay within.
function hasNarrowRegion({ finished, regions, boxes }) {
  if (finished || !regions.length) return false;
  const lengths = new Map();
  for (const { label, box } of boxes.filter((thing) => !thing.crowd)) {
    if (!lengths.has(label)) lengths.set(label, []);
    lengths.get(label).push(Math.max(box[2] - box[0], box[3] - box[1]));
  }
  const usual = Math.max(0, ...[...lengths.values()].map((each) => each.sort((a, b) => a - b)[Math.floor(each.length * 0.9)]));
  // One that overlaps another may be there to widen it.
  const alone = regions.filter((region) => !regions.some((other) => other !== region && overlap(region, other) > 0));
  return alone.some(([left, top, right, bottom]) => Math.min(right - left, bottom - top) < NARROWEST_REGION * usual);
}

function warningFor({ photo, tool, selected, spotlight }) {
  if (photo.original) return `This is a copy of ${photo.original}, and is left out.`;
  if (tool === "box" && !selected && !spotlight && hasNarrowRegion(photo)) return "A region under three objects wide teaches little. Mark a larger one.";
  return "";
}

function mainAction(photo) {
  if (photo.original) return "Open the original";
  if (photo.finished || photo.regions.length) return "Next photo";
  if (photo.proposals.length) return "Accept and next";
  return isBlank(photo) && photo.classes.length ? "Finish as empty" : "Finish photo";
}

function hintFor({ photo, tool, selected, spotlight }) {
  if (spotlight) return photo.focus.sentence;
  if (tool === "region") return "Drag round a part in which every object has its box.";
  if (tool === "pan") return "Drag to look around.";
  if (photo.proposals.includes(selected)) return "Accept it, correct it or delete it.";
  if (selected) return "Drag it or its handles. Pick a class to change it.";
  if (photo.regions.length && !photo.finished) return "Only the bright part is learnt from.";
  if (photo.proposals.length) return "Dashed boxes are the model's. Correct them, and add what it missed.";
  if (photo.finished) return "Drag to add a box. Click one to change it.";
  return isBlank(photo) ? "Drag a box round each object." : "Box every object, then finish. Too many? Mark a finished Region.";
}

class Controls {
  naming = null;

  constructor(editor, root) {
    Object.assign(this, { editor, root });
    this.parts = Object.fromEntries([...root.querySelectorAll("[data-part]")].map((part) => [part.dataset.part, part]));
    root.addEventListener("click", (event) => this.click(event));
    this.parts.naming.onsubmit = (event) => this.name(event);
    // On the window, so that the page's own handlers have had their turn.
    addEventListener("keydown", (event) => this.key(event));
    addEventListener("keyup", ({ key }) => key === " " && (editor.pointer.spaceHeld = false));
    addEventListener("blur", () => (editor.pointer.spaceHeld = false));
  }

  commands = {
    undo: () => this.editor.retrace("back"),
    redo: () => this.editor.retrace("forward"),
    delete: () => this.editor.delete(),
    accept: () => this.editor.accept(),
    dismiss: () => this.editor.dismiss(),
    finish: () => this.editor.proceed(),
    whole: () => this.editor.finish(),
    reopen: () => this.editor.commit({ finished: false }),
    previous: () => this.editor.tell("select", { step: -1 }),
    next: () => this.editor.tell("select", { step: 1 }),
    closer: () => this.editor.view.zoom(1.5),
    farther: () => this.editor.view.zoom(1 / 1.5),
    fit: () => this.editor.view.fit(),
    box: () => this.editor.use("box"),
    region: () => this.editor.use(this.editor.tool === "region" ? "box" : "region"),
    pan: () => this.editor.use(this.editor.tool === "pan" ? "box" : "pan"),
    escape: () => this.editor.escape(),
    add: () => this.askName(""),
    rename: () => this.askName(this.editor.chosenClass),
    close: () => this.askName(null),
    remove: () => {
      this.editor.editClasses({ remove: [this.naming] });
      this.askName(null);
    },
  };

  keys = {
    Enter: "finish", Delete: "delete", Backspace: "delete", Escape: "escape", a: "accept", d: "dismiss", b: "box", r: "region", h: "pan",
    ArrowLeft: "previous", PageUp: "previous", ArrowRight: "next", PageDown: "next", "+": "closer", "=": "closer", "-": "farther", 0: "fit", f: "fit",
  };

  run(command) {
    this.commands[command]();
    this.editor.refresh();
  }

  click({ target, detail }) {
    const button = target.closest("button[type=button]");
    if (!button) return;
    // After a click, Enter should finish the photo and not press this button again.
    if (detail) this.parts.surface.focus({ preventScroll: true });
    if ("label" in button.dataset) this.editor.choose(button.dataset.label);
    else if (detail < 2 || !["finish", "whole", "reopen", "accept", "dismiss"].includes(button.dataset.command)) this.run(button.dataset.command);
  }

  key(event) {
    const { editor } = this;
    const { target, key } = event;
    if (key === "Escape" && target === this.parts.name) return this.run("close");
    if (!this.root.offsetParent || !editor.photo || event.defaultPrevented || event.altKey || event.isComposing) return;
    if (target.closest?.("input, textarea, select, [contenteditable], dialog, [role=tab]:focus-visible")) return;
    if (["Enter", " "].includes(key) && target.closest?.("button:not([role=tab]), a, summary")) return;
    const letter = key.length === 1 ? key.toLowerCase() : key;
    const withControl = event.ctrlKey || event.metaKey;
    const command = withControl ? { z: event.shiftKey ? "redo" : "undo", y: "redo" }[letter] : this.keys[letter];
    const label = !withControl && /^[1-9]$/.test(key) && editor.photo.classes[key - 1];
    if (!command && !label && key !== " ") return;
    event.preventDefault();
    if (key === " ") editor.pointer.spaceHeld = true;
    else if (editor.pointer.drag && command !== "escape") return;
    // One Enter too many must not teach a whole photo as background, so an empty one takes a click.
    else if (command === "finish" && (event.repeat || isBlank(editor.photo))) return;
    else if (event.repeat && ["accept", "dismiss"].includes(command)) return;
    else if (label) editor.choose(label);
    else this.run(command);
  }

  // "" asks for a new class, a class's name for another name, and null for nothing.
  askName(naming) {
    const { name, surface } = this.parts;
    this.naming = naming;
    name.value = naming ?? "";
    this.show();
    (naming === null ? surface : name).focus({ preventScroll: true });
    name.select();
  }

  name(event) {
    event.preventDefault();
    const { editor, naming } = this;
    const name = this.parts.name.value.trim().replace(/\s+/g, " ").normalize(); // as the dataset will spell it
    const known = editor.photo.classes.includes(name);
    if (!name || (naming && known && name !== naming && !confirm(`Merge “${naming}” into “${name}”?`))) return;
    if (naming && name !== naming) editor.editClasses({ rename: { [naming]: name } });
    else if (!known) editor.editClasses({ add: [name] });
    editor.label = name;
    if (naming) editor.select(null);
    else editor.choose(name);
    this.askName(null);
  }

  showClasses() {
    const { photo, chosenClass } = this.editor;
    const { classes, chip } = this.parts;
    while (classes.children.length > photo.classes.length) classes.lastChild.remove();
    photo.classes.forEach((name, index) => {
      const button = classes.children[index] ?? classes.appendChild(chip.content.firstElementChild.cloneNode(true));
      const [swatch, text, count] = button.children;
      Object.assign(button, { title: name, ariaLabel: name, ariaPressed: name === chosenClass });
      button.dataset.label = text.textContent = name;
      swatch.style.background = photo.colours[index];
      swatch.textContent = index < 9 ? index + 1 : "";
      count.textContent = photo.boxes.filter((thing) => thing.label === name && !thing.crowd).length || "";
    });
  }

  show() {
    const { editor, parts, naming } = this;
    const { photo, selected, steps, tool, pictures, doubt } = editor;
    const [first, proposed] = [!photo.classes.length && !photo.original, photo.proposals.length];
    const partly = !photo.finished && photo.regions.length > 0;
    this.showClasses();
    parts.naming.hidden = naming === null && !first;
    parts.question.textContent = first ? "What do you want to count?" : naming ? "Rename the class" : "Add a class";
    parts.submit.textContent = naming ? "Rename" : "Add";
    parts.close.hidden = parts.add.hidden = parts.rename.hidden = !photo.classes.length;
    parts.remove.hidden = !naming || photo.used.includes(naming) || photo.boxes.some((thing) => thing.label === naming);
    for (const name of ["box", "region", "pan"]) parts[name].ariaPressed = tool === name;
    parts.box.disabled = Boolean(photo.original);
    parts.region.disabled = photo.finished || Boolean(photo.original);
    parts.undo.disabled = !steps.done.length;
    parts.redo.disabled = !steps.undone.length;
    parts.delete.hidden = !selected;
    parts.accept.hidden = !photo.proposals.includes(selected) && doubt?.kind !== "unlabelled" && !doubt?.instead;
    parts.accept.textContent = doubt?.instead ? "Change the class" : doubt?.kind === "unlabelled" ? "Add the box" : "Accept";
    parts.dismiss.hidden = !doubt;
    parts.reopen.hidden = !photo.finished || Boolean(photo.original || doubt);
    parts.whole.hidden = !partly || Boolean(photo.original || doubt || selected);
    parts.whole.textContent = proposed ? "Accept the rest" : "Finish whole photo";
    parts.finish.firstChild.textContent = mainAction(photo);
    parts.finish.lastChild.hidden = isBlank(photo);
    parts.finish.disabled = first || !editor.painter.picture;
    parts.finish.classList.toggle("primary", Boolean(photo.original) || (!photo.finished && !isBlank(photo)));
    parts.title.textContent = parts.title.title = photo.title;
    const standing = photo.original ? "a copy" : photo.finished ? "finished" : partly ? "partly finished" : "not finished";
    const boxes = counted(photo.boxes.filter((thing) => !thing.crowd).length, "box", "boxes");
    parts.facts.textContent = [boxes, proposed && `${proposed.toLocaleString()} proposed`, standing, photo.aside].filter(Boolean).join(" · ");
    const warning = warningFor(editor);
    parts.hint.classList.toggle("warns", Boolean(warning));
    parts.hint.textContent = pictures.failed ? "The photo could not be loaded. Reload the page." : first ? "First name a class." : warning || hintFor(editor);
    parts.saving.textContent = SAVING[(parts.saving.dataset.state = photo.saving ?? "saved")];
    this.root.dataset.loaded = editor.painter.picture ? photo.key : "";
  }
}

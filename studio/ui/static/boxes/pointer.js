// Turns a mouse, a pen or fingers into what they mean. A drag draws, unless it begins on the selected box: so a new box
// can begin on top of others, and none is moved by accident.

const SMALLEST_DRAG = 4;
const CURSORS = { "0,1": "nwse", "2,3": "nwse", "2,1": "nesw", "0,3": "nesw", "0,": "ew", "2,": "ew", ",1": "ns", ",3": "ns" };
const distance = (a, b) => Math.hypot(a[0] - b[0], a[1] - b[1]);

class Pointer {
  down = new Map();
  drag = null;
  at = null;
  spaceHeld = false;

  constructor(editor, surface) {
    Object.assign(this, { editor, surface, view: editor.view });
    surface.onpointerdown = (event) => this.press(event);
    surface.onpointermove = (event) => this.move(event);
    surface.onpointerup = (event) => this.release(event);
    surface.onpointercancel = surface.onlostpointercapture = (event) => this.down.delete(event.pointerId) && this.cancel();
    surface.onpointerleave = () => this.hover(null);
    surface.oncontextmenu = (event) => event.preventDefault();
    surface.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  placeOf({ clientX, clientY }) {
    const { left, top } = this.surface.getBoundingClientRect();
    return [clientX - left, clientY - top];
  }

  // The smallest first, as a large box can be reached elsewhere.
  thingsAt(place) {
    const { boxes, proposals } = this.editor.photo;
    const point = this.view.toPhoto(place);
    return [...boxes, ...proposals].filter(({ box }) => holds(box, point, 2 / this.view.scale)).sort((a, b) => areaOf(a.box) - areaOf(b.box));
  }

  regionAt(place) {
    const { photo, painter } = this.editor;
    return !photo.finished && photo.regions.find((region) => distance(painter.crossOf(region), place) <= CROSS_RADIUS + 4);
  }

  intent(place, event = {}) {
    const { tool, selected } = this.editor;
    if (tool === "pan" || this.editor.photo.original || this.spaceHeld || event.button > 0) return { kind: "pan", cursor: "grab" };
    if (tool === "box" && selected && !event.shiftKey) {
      const box = this.view.toStage(selected.box);
      // Inside a small box the handles give way, or it could not be moved.
      const reach = Math.min(event.pointerType === "touch" ? 20 : 8, holds(box, place) ? Math.min(box[2] - box[0], box[3] - box[1]) / 3 : Infinity);
      const [handle] = handlesOf(box).filter(({ at }) => distance(at, place) <= reach).sort((a, b) => distance(a.at, place) - distance(b.at, place));
      if (handle) return { kind: "resize", sides: handle.sides, thing: selected, cursor: `${CURSORS[handle.sides]}-resize` };
      if (holds(box, place, 2)) return { kind: "move", thing: selected, cursor: "move" };
    }
    return { kind: tool, cursor: this.regionAt(place) ? "pointer" : "crosshair" };
  }

  press(event) {
    if (!this.editor.photo) return;
    const place = this.placeOf(event);
    event.preventDefault();
    this.surface.focus({ preventScroll: true });
    this.surface.setPointerCapture(event.pointerId);
    this.down.set(event.pointerId, place);
    this.drag = this.down.size > 1 ? { kind: "pinch", began: true } : { ...this.intent(place, event), pressed: place, from: this.view.toPhoto(place) };
    if (this.down.size > 1) this.editor.redraw();
  }

  move(event) {
    const [place, last] = [this.placeOf(event), this.down.get(event.pointerId)];
    const { drag, view, editor } = this;
    if (last) this.down.set(event.pointerId, place);
    if (!drag || !last) return this.hover(event.pointerType === "touch" ? null : place, event);
    if (!drag.began && distance(place, drag.pressed) < SMALLEST_DRAG) return;
    const by = place.map((value, axis) => value - last[axis]);
    const other = [...this.down].find(([id]) => id !== event.pointerId)?.[1];
    const first = !drag.began;
    drag.began = true;
    this.at = place;
    if (drag.kind === "pinch" && other) view.zoom(distance(place, other) / Math.max(1, distance(last, other)), other);
    if (drag.kind === "pinch" || drag.kind === "pan") view.pan(other ? by.map((value) => value / 2) : by);
    else drag.box = this.draggedBox(view.toPhoto(place));
    editor.redraw(first || !drag.box);
  }

  draggedBox(point) {
    const { view, drag: { kind, thing, sides, from } } = this;
    if (!thing) return view.inside(between(from, point));
    const by = point.map((value, axis) => value - from[axis]);
    if (kind === "move") {
      const kept = by.map((value, axis) => clamp(value, -thing.box[axis], view.size[axis] - thing.box[axis + 2]));
      return thing.box.map((value, side) => value + kept[side % 2]);
    }
    const box = thing.box.map((value, side) => (sides.includes(side) ? value + by[side % 2] : value));
    return view.inside(between(box.slice(0, 2), box.slice(2)));
  }

  release(event) {
    const { drag, editor } = this;
    if (!this.down.delete(event.pointerId) || !drag || (drag.kind === "pinch" && this.down.size)) return;
    this.drag = null;
    const shortest = drag.box ? Math.min(drag.box[2] - drag.box[0], drag.box[3] - drag.box[1]) : 0;
    if (!drag.began && event.button === 0) this.click(drag.pressed);
    else if (drag.kind === "move" && drag.box) editor.replace(drag.thing, withBox(drag.thing, drag.box));
    else if (shortest >= 1 && shortest * this.view.scale >= SMALLEST_DRAG) {
      if (drag.thing) editor.replace(drag.thing, withBox(drag.thing, drag.box));
      else if (drag.kind === "region") editor.finishRegion(drag.box.map(hundredths));
      else editor.draw(drag.box.map(hundredths));
    }
    this.cancel();
  }

  // Each further click goes one box deeper.
  click(place) {
    if (this.editor.photo.original) return;
    const [region, things] = [this.regionAt(place), this.thingsAt(place)];
    if (region) this.editor.reopenRegion(region);
    else this.editor.select(things[(things.indexOf(this.editor.selected) + 1) % things.length]);
  }

  cancel() {
    this.drag = null;
    this.editor.afterDrag();
  }

  hover(place, event) {
    if (!this.editor.photo) return;
    this.at = place;
    if (place) this.surface.style.cursor = this.intent(place, event).cursor;
    this.editor.redraw(false);
  }

  wheel(event) {
    event.preventDefault();
    const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
    // A pinch on a touchpad arrives as a wheel with Ctrl, in much smaller steps.
    this.view.zoom(Math.exp(clamp(-pixels / (event.ctrlKey ? 100 : 400), -0.5, 0.5)), this.placeOf(event));
    this.editor.redraw();
  }

  // For the upper canvas.
  marks() {
    const { drag, at, editor: { selected, label, tool, spotlight } } = this;
    if (drag?.box && drag.thing) return { selected: withBox(drag.thing, drag.box) };
    if (drag?.box) return { guides: at, sketch: { box: drag.box, label: drag.kind === "box" ? label : null } };
    const draws = at && !drag && ["box", "region"].includes(this.intent(at).kind);
    return { selected, spotlight, guides: draws && at, hovered: draws && tool === "box" && this.thingsAt(at)[0] };
  }
}

// A photo's labels, the edits that change them, and the edits that take those back.
// An edit is the dataset's own, so what is shown before the studio answers is what it stores.

const hundredths = (value) => Math.round(value * 100) / 100;
const sameBox = (a, b) => a.every((value, side) => Math.abs(value - b[side]) < 0.011);
const sameThing = (a, b) => a.label === b.label && sameBox(a.box, b.box);
const areaOf = ([left, top, right, bottom]) => Math.max(0, right - left) * Math.max(0, bottom - top);
const middleOf = ([left, top, right, bottom]) => [(left + right) / 2, (top + bottom) / 2];
const holds = ([left, top, right, bottom], [x, y], slack = 0) => x >= left - slack && x <= right + slack && y >= top - slack && y <= bottom + slack;
const between = (a, b) => [Math.min(a[0], b[0]), Math.min(a[1], b[1]), Math.max(a[0], b[0]), Math.max(a[1], b[1])];
const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
const asLabel = ({ label, box, outline, crowd }) => ({ label, box, ...(outline?.length ? { outline } : {}), ...(crowd ? { crowd } : {}) });

function overlap(a, b) {
  const shared = areaOf([Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])]);
  return shared / (areaOf(a) + areaOf(b) - shared);
}

// The outline is moved and stretched with its box.
function withBox(thing, box) {
  const place = (value, axis) => box[axis] + ((value - thing.box[axis]) * (box[axis + 2] - box[axis])) / (thing.box[axis + 2] - thing.box[axis]);
  const outline = thing.outline?.map((ring) => ring.map((value, index) => hundredths(place(value, index % 2))));
  return { ...thing, box: box.map(hundredths), outline };
}

function withClassEdit(photo, { add = [], rename = {}, remove = [] }) {
  const renamed = (name) => (Object.hasOwn(rename, name) ? rename[name] : name);
  const relabelled = (things) => things.map((thing) => ({ ...thing, label: renamed(thing.label) }));
  const classes = [...new Set([...photo.classes.map(renamed), ...add])].filter((name) => !remove.includes(name));
  return { ...photo, classes, boxes: relabelled(photo.boxes), proposals: relabelled(photo.proposals) };
}

const SAME_OBJECT = 0.5; // a proposal that overlaps a new or rejected box by more than this has been dealt with

// `proposals` is no part of what is stored. It lets an undo show them again without waiting for the studio.
function withEdit(photo, edit) {
  if (edit.op === "classes") return withClassEdit(photo, edit);
  if (edit.key !== photo.key) return photo;
  const { add = [], remove = [], reject = [], proposals = [] } = edit;
  const boxes = photo.boxes.filter((thing) => ![...remove, ...add].some((other) => sameThing(thing, other)));
  const answers = [...reject, ...add.map(({ box }) => box)];
  const dealtWith = ({ box }) => answers.some((other) => overlap(box, other) > SAME_OBJECT);
  const open = photo.proposals.filter((thing) => !dealtWith(thing) && !proposals.some((other) => sameThing(thing, other)));
  const { add_regions: marked = [], remove_regions: unmarked = [] } = edit;
  const regions = photo.regions.filter((region) => ![...marked, ...unmarked].some((other) => sameBox(region, other)));
  return { ...photo, boxes: [...boxes, ...add], proposals: [...open, ...proposals], finished: edit.finished ?? photo.finished, regions: [...regions, ...marked] };
}

function inverseOf(photo, edit) {
  const left = new Set(withEdit(photo, edit).proposals);
  return {
    op: "boxes",
    key: edit.key,
    add: edit.remove ?? [],
    remove: (edit.add ?? []).filter((thing) => !photo.boxes.some((other) => sameThing(thing, other))),
    restore: edit.reject ?? [],
    finished: edit.finished === undefined ? null : photo.finished,
    add_regions: edit.remove_regions ?? [],
    remove_regions: edit.add_regions ?? [],
    proposals: photo.proposals.filter((thing) => !left.has(thing)),
  };
}

// Undo and redo reach across photos, so that an Enter too many can be taken back.
class Steps {
  done = [];
  undone = [];

  record(photo, edit) {
    this.done.push({ edit, inverse: inverseOf(photo, edit) });
    this.undone = [];
  }

  back() {
    const step = this.done.pop();
    if (step) this.undone.push(step);
    return step?.inverse;
  }

  forward() {
    const step = this.undone.pop();
    if (step) this.done.push(step);
    return step?.edit;
  }

  // A step could bring back a box that someone has since moved or renamed, which would then be there twice.
  forget(key) {
    const others = (steps) => steps.filter(({ edit }) => key !== undefined && edit.key !== key);
    [this.done, this.undone] = [others(this.done), others(this.undone)];
  }
}

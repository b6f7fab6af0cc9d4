// Draws on two canvases. The lower has the photo and its boxes. The upper has only what follows the pointer, so that
// a drag costs the same however many boxes there are.

const IGNORED_COLOUR = "#a0a0a0";
const FONT = "600 12px system-ui, sans-serif";
const CROSS_RADIUS = 10;

// Each says which sides of a box it moves: 0 and 2 are left and right, 1 and 3 top and bottom.
const HANDLES = [[0, 1], [2, 1], [0, 3], [2, 3], [0, null], [2, null], [null, 1], [null, 3]];

function handlesOf(box) {
  const [x, y] = middleOf(box);
  const roomy = Math.min(box[2] - box[0], box[3] - box[1]) > 36;
  return HANDLES.slice(0, roomy ? 8 : 4).map((sides) => ({ sides, at: [box[sides[0]] ?? x, box[sides[1]] ?? y] }));
}

const rectOf = ([left, top, right, bottom]) => [left, top, right - left, bottom - top];

class Painter {
  picture = null;

  constructor(canvases, view) {
    this.view = view;
    [this.lower, this.upper] = canvases.map((canvas) => canvas.getContext("2d"));
  }

  cleared(pen) {
    const [width, height] = this.view.stage.map((length) => Math.round(length * devicePixelRatio));
    if (pen.canvas.width !== width || pen.canvas.height !== height) Object.assign(pen.canvas, { width, height });
    pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
    pen.clearRect(0, 0, ...this.view.stage);
    return pen;
  }

  colourOf(photo, thing) {
    return thing.crowd ? IGNORED_COLOUR : photo.colours[photo.classes.indexOf(thing.label)] ?? "#fff";
  }

  // The cross that takes a region away. It stays in sight while any of the region's top right is.
  crossOf(region) {
    const [left, top, right, bottom] = this.view.toStage(region);
    return [Math.max(left, Math.min(right, this.view.stage[0] - CROSS_RADIUS - 2)), Math.min(bottom, Math.max(top, CROSS_RADIUS + 2))];
  }

  thing(pen, photo, thing, proposed, width = 2) {
    const rect = rectOf(this.view.toStage(thing.box));
    pen.strokeStyle = pen.fillStyle = this.colourOf(photo, thing);
    const small = Math.min(rect[2], rect[3]) < 24; // a thick line would hide it
    pen.lineWidth = small ? 0.7 * width : width;
    pen.setLineDash(!proposed ? [] : small ? [3, 2] : [6, 4]);
    pen.strokeRect(...rect);
    pen.setLineDash([]);
    if (!thing.outline?.length && !thing.crowd) return;
    pen.beginPath();
    if (!thing.outline?.length) pen.rect(...rect);
    for (const ring of thing.outline ?? []) {
      const points = this.view.toStage(ring);
      pen.moveTo(points[0], points[1]);
      for (let index = 2; index < points.length; index += 2) pen.lineTo(points[index], points[index + 1]);
      pen.closePath();
    }
    pen.lineWidth = 1;
    pen.globalAlpha = proposed || thing.crowd ? 0.5 : 1;
    // An object is never tinted, because its colour may be what decides its class.
    if (thing.crowd) pen.fill("evenodd");
    else pen.stroke();
    pen.globalAlpha = 1;
  }

  regions(pen, photo, whole) {
    pen.save();
    for (const region of photo.regions) {
      // One clip for each, because a single path would dim the places where two regions overlap.
      pen.beginPath();
      pen.rect(...whole);
      pen.rect(...rectOf(this.view.toStage(region)));
      pen.clip("evenodd");
    }
    pen.fillStyle = "#0006";
    pen.fillRect(...whole);
    pen.restore();
    for (const region of photo.regions) {
      const [x, y] = this.crossOf(region);
      Object.assign(pen, { strokeStyle: "#fff", fillStyle: "#222", lineWidth: 1.5 });
      pen.strokeRect(...rectOf(this.view.toStage(region)));
      pen.beginPath();
      pen.arc(x, y, CROSS_RADIUS, 0, 2 * Math.PI);
      pen.fill();
      for (const slope of [-4, 4]) {
        pen.moveTo(x - 4, y - slope);
        pen.lineTo(x + 4, y + slope);
      }
      pen.stroke();
    }
  }

  scene(photo, lifted) {
    const { view, picture } = this;
    const pen = this.cleared(this.lower);
    const seen = view.inside(view.toPhoto([0, 0, ...view.stage]));
    if (picture && areaOf(seen)) {
      const source = seen.map((value, side) => (value * [picture.width, picture.height][side % 2]) / view.size[side % 2]);
      pen.imageSmoothingQuality = source[2] - source[0] > 2 * pen.canvas.width ? "medium" : "low";
      pen.drawImage(picture, ...rectOf(source), ...rectOf(view.toStage(seen)));
    }
    for (const things of [photo.proposals, photo.boxes]) {
      for (const thing of things) {
        if (thing !== lifted && overlap(thing.box, seen) > 0) this.thing(pen, photo, thing, things === photo.proposals);
      }
    }
    if (photo.regions.length && !photo.finished) this.regions(pen, photo, rectOf(view.toStage([0, 0, ...view.size])));
  }

  tag(pen, text, [left, top, , bottom], colour) {
    pen.font = FONT;
    const width = Math.min(pen.measureText(text).width, this.view.stage[0] - 10) + 10;
    const [x, y] = [clamp(left - 1, 0, this.view.stage[0] - width), top > 26 ? top - 24 : Math.min(bottom + 6, this.view.stage[1] - 18)];
    pen.fillStyle = "#000c";
    pen.fillRect(x, y, width, 18);
    pen.fillStyle = colour;
    pen.fillText(text, x + 5, y + 13, width - 10);
  }

  raised(pen, photo, thing, withHandles) {
    const box = this.view.toStage(thing.box);
    const proposed = photo.proposals.includes(thing);
    Object.assign(pen, { strokeStyle: "#0008", lineWidth: 4.5 });
    pen.strokeRect(...rectOf(box));
    this.thing(pen, photo, thing, proposed, 2.5);
    const note = proposed ? ` · proposed, ${Math.round(100 * thing.score)}%` : thing.crowd ? " · ignored" : "";
    this.tag(pen, thing.label + note, box, this.colourOf(photo, thing));
    Object.assign(pen, { strokeStyle: "#222", fillStyle: "#fff", lineWidth: 1 });
    for (const { at: [x, y] } of withHandles ? handlesOf(box) : []) {
      pen.fillRect(x - 3.5, y - 3.5, 7, 7);
      pen.strokeRect(x - 3.5, y - 3.5, 7, 7);
    }
  }

  guides(pen, [x, y]) {
    for (const [colour, shift] of [["#0005", 1], ["#fff9", 0]]) {
      pen.fillStyle = colour;
      pen.fillRect(Math.round(x) + shift, 0, 1, this.view.stage[1]);
      pen.fillRect(0, Math.round(y) + shift, this.view.stage[0], 1);
    }
  }

  overlay(photo, { guides, hovered, selected, sketch, spotlight }) {
    const pen = this.cleared(this.upper);
    if (spotlight) {
      const [left, top, width, height] = rectOf(this.view.toStage(spotlight));
      pen.fillStyle = "#0006";
      pen.fillRect(0, 0, ...this.view.stage);
      pen.clearRect(left - 8, top - 8, width + 16, height + 16);
      if (photo.focus?.kind === "unlabelled") this.thing(pen, photo, photo.focus, true);
    }
    if (guides) this.guides(pen, guides);
    if (hovered && hovered !== selected) this.raised(pen, photo, hovered, false);
    if (selected) this.raised(pen, photo, selected, true);
    if (sketch) this.thing(pen, photo, sketch, false, 2);
  }
}

// Which part of the photo is on the stage. A point on the stage is its point in the photo, times `scale`, plus `offset`.

const LARGEST_SCALE = 32;

class Viewport {
  size = [1, 1];
  stage = [0, 0];
  scale = 1;
  offset = [0, 0];
  fitted = true;

  get fittingScale() {
    const margin = 12; // so that a box can begin at the photo's very edge
    return Math.max(1e-4, Math.min(...[0, 1].map((axis) => (this.stage[axis] - margin) / this.size[axis])));
  }

  toPhoto = (point) => point.map((value, index) => (value - this.offset[index % 2]) / this.scale);
  toStage = (point) => point.map((value, index) => value * this.scale + this.offset[index % 2]);
  inside = (point) => point.map((value, index) => clamp(value, 0, this.size[index % 2]));

  centre(point, scale) {
    this.scale = clamp(scale, this.fittingScale, Math.max(LARGEST_SCALE, this.fittingScale));
    this.fitted = this.scale === this.fittingScale;
    this.offset = point.map((value, axis) => this.stage[axis] / 2 - value * this.scale);
    this.pan([0, 0]);
  }

  fit() {
    this.centre(this.size.map((length) => length / 2), 0);
  }

  // With enough round it to judge it by.
  frame(box) {
    this.centre(middleOf(box), Math.min(...[0, 1].map((axis) => this.stage[axis] / (4 * (box[axis + 2] - box[axis])))));
  }

  resize(stage) {
    const middle = this.toPhoto(this.stage.map((length) => length / 2));
    this.stage = stage;
    if (this.fitted) this.fit();
    else this.centre(middle, this.scale);
  }

  zoom(factor, about = this.stage.map((length) => length / 2)) {
    const point = this.toPhoto(about);
    this.centre(point, this.scale * factor);
    if (this.fitted) this.fit();
    else this.pan(this.toStage(point).map((value, axis) => about[axis] - value));
  }

  // Any point of the photo can reach the middle of the stage, and so the photo cannot be lost.
  pan(by) {
    if (this.fitted) return;
    this.offset = this.offset.map((value, axis) => clamp(value + by[axis], this.stage[axis] / 2 - this.size[axis] * this.scale, this.stage[axis] / 2));
  }
}

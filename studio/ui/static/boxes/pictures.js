// Fetches the photo: first at the size of a screen, and whole once the zoom asks for more than that has.

class Pictures {
  asked = new Set();

  constructor(painter, arrived) {
    Object.assign(this, { painter, arrived });
  }

  forget() {
    this.painter.picture?.close();
    this.painter.picture = null;
    Object.assign(this, { failed: false, asked: new Set() });
  }

  // Called at each redraw. A restarted studio gives new addresses, so one that failed is then tried again.
  want(photo, scale) {
    const have = this.painter.picture?.width;
    if (!have) this.fetch(photo.picture, photo.ahead);
    else if (have < Math.min(photo.size[0], photo.size[0] * scale * devicePixelRatio)) this.fetch(photo.whole);
  }

  async fetch(address, ahead) {
    if (this.asked.has(address)) return;
    const { asked, painter } = this;
    asked.add(address);
    const picture = await fetch(address).then((answer) => answer.blob()).then(createImageBitmap).catch(() => null);
    if (asked !== this.asked) return picture?.close(); // another photo is open by now
    this.failed = !picture && !painter.picture;
    if (picture) {
      painter.picture?.close();
      painter.picture = picture;
    }
    if (ahead) new Image().src = ahead;
    this.arrived();
  }
}

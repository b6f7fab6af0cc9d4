// The editor of crops and masks: a dialog over the Data tab, of which each Save is one edit of the dataset.
// Places are shares of the whole target. A mask is sent as its steps, and the studio paints them again.
(() => {
  const UNSAVED = "diptych-framing";
  const WHOLE = [0, 0, 1, 1];
  const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
  const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
  const nameOf = ({ dataset, created, key }) => JSON.stringify([dataset, created, key]);
  const selected = () => JSON.parse(document.querySelector("[data-framing]")?.dataset.framing ?? "null");

  let dialog;
  let example; // as the studio last described it
  let work; // what is not saved yet: { name, mode, box, steps }
  let savedMask; // its picture, once that has arrived
  let dragging; // takes each new place of the pointer that is down
  let tool = "paint";
  let tip = [0.5, 0.5];

  const part = (selector) => dialog.querySelector(selector);
  const control = (name) => part(`[name=${name}]`);
  const box = () => work.box ?? example.box;
  const isWhole = () => `${box()}` === `${WHOLE}`;
  const isBusy = () => dialog.ariaBusy === "true";
  const isChanged = () => work.steps.length > 0 || box().some((at, side) => Math.abs(at - example.box[side]) * example.size[side % 2] > 0.5);

  function remember() {
    try {
      if (work && isChanged()) sessionStorage.setItem(UNSAVED, JSON.stringify(work));
      else sessionStorage.removeItem(UNSAVED);
    } catch {
      // Storage is off or full, so the work lasts only until a reload, of which the browser warns.
    }
  }

  function remembered() {
    try {
      return JSON.parse(sessionStorage.getItem(UNSAVED));
    } catch {
      return null;
    }
  }

  function complain(text) {
    Object.assign(part("[role=alert]"), { textContent: text, hidden: !text });
  }

  // The crop

  const smallest = (axis) => Math.min(1, (example.smallest + 1) / example.size[axis]); // one more, as both edges are rounded
  const lockedRatio = () => (control("shape").value * example.size[1]) / example.size[0];

  function showBox() {
    ["left", "top", "right", "bottom"].forEach((side, at) => part(".sheet").style.setProperty(`--${side}`, `${100 * box()[at]}%`));
    const pixels = example.size.map((side, axis) => Math.round(box()[axis + 2] * side) - Math.round(box()[axis] * side));
    part("output").value = `${pixels.join(" × ")} px`;
    control("reset").disabled = part(".crop-box").classList.toggle("whole", isWhole());
  }

  function setBox(edges) {
    work.box = edges.map((at) => clamp(Number(at.toFixed(6)), 0, 1));
    showBox();
  }

  function placed(start, extent) {
    const [left, top] = start.map((at, axis) => clamp(at, 0, 1 - extent[axis]));
    return [left, top, left + extent[0], top + extent[1]];
  }

  const extentOf = (edges) => [edges[2] - edges[0], edges[3] - edges[1]];
  const moved = (edges, by) => placed([edges[0] + by[0], edges[1] + by[1]], extentOf(edges));

  // On each axis, `sides` says which edge goes to the point: -1 the first, 1 the second and 0 neither.
  function resized(edges, sides, point) {
    const fixed = sides.map((side, axis) => (side ? edges[side > 0 ? axis : axis + 2] : (edges[axis] + edges[axis + 2]) / 2));
    const room = sides.map((side, axis) => (side > 0 ? 1 - fixed[axis] : side < 0 ? fixed[axis] : 1));
    const ratio = lockedRatio();
    let extent = sides.map((side, axis) => (side ? side * (point[axis] - fixed[axis]) : ratio ? 0 : extentOf(edges)[axis]));
    if (ratio) {
      const wanted = Math.min(Math.max(extent[0], extent[1] * ratio), room[0], room[1] * ratio);
      const width = Math.min(Math.max(wanted, smallest(0), smallest(1) * ratio), 1, ratio);
      extent = [width, width / ratio];
    }
    extent = extent.map((length, axis) => Math.max(smallest(axis), ratio ? length : Math.min(length, room[axis])));
    return placed(sides.map((side, axis) => fixed[axis] - (extent[axis] * (1 - side)) / 2), extent);
  }

  // Of the same area, so that trying one shape after another does not wear the box away.
  function reshape() {
    const [ratio, [across, down]] = [lockedRatio(), extentOf(box())];
    if (!ratio) return;
    const width = Math.min(Math.sqrt(across * down * ratio), 1, ratio);
    const extent = [width, width / ratio].map((length, axis) => Math.max(length, smallest(axis)));
    setBox(placed(extent.map((length, axis) => (box()[axis] + box()[axis + 2] - length) / 2), extent));
  }

  function dragBox(target, start) {
    const before = box();
    const edges = target.dataset.edges;
    if (edges) {
      const sides = [edges.includes("e") - edges.includes("w"), edges.includes("s") - edges.includes("n")];
      const grabbed = sides.map((side, axis) => before[side > 0 ? axis + 2 : axis] - start[axis]);
      return (point) => setBox(resized(before, sides, point.map((at, axis) => at + grabbed[axis])));
    }
    if (target.matches(".crop-box:not(.whole)")) return (point) => setBox(moved(before, point.map((at, axis) => at - start[axis])));
    const corner = start.map((at) => clamp(at, 0, 1));
    let drawing = false;
    return (point) => {
      // A click whose hand slips a little must not replace the box.
      drawing ||= Math.hypot((point[0] - start[0]) * part(".sheet").clientWidth, (point[1] - start[1]) * part(".sheet").clientHeight) > 8;
      if (drawing) setBox(resized([...corner, ...corner], point.map((at, axis) => (at < corner[axis] ? -1 : 1)), point));
    };
  }

  function nudgeBox(arrow, resizing) {
    const by = arrow.map((step) => step / 100);
    if (!resizing) return setBox(moved(box(), by));
    setBox(resized(box(), arrow.map(Math.abs), [box()[2] + by[0], box()[3] + by[1]]));
  }

  // The mask. The canvas holds its opposite: stripes over what is left out.

  function stripes(context) {
    const side = 2 * Math.ceil(Math.max(context.canvas.width, context.canvas.height) / 80);
    const tile = new OffscreenCanvas(side, side).getContext("2d");
    for (let row = 0; row < side; row++) {
      for (const [colour, from, length] of [["#141414", 0, side], ["#5a5a5a", -row, side / 2], ["#5a5a5a", side - row, side / 2]]) {
        tile.fillStyle = colour;
        tile.fillRect(from, row, length, 1);
      }
    }
    return context.createPattern(tile.canvas, "repeat");
  }

  function drawStep({ tool, width, points }) {
    const canvas = part("canvas");
    const context = canvas.getContext("2d");
    context.globalCompositeOperation = { paint: "destination-out", fill: "destination-out", invert: "xor" }[tool] ?? "source-over";
    if (!points) return context.fillRect(0, 0, canvas.width, canvas.height);
    context.lineWidth = width * Math.max(canvas.width, canvas.height);
    context.beginPath();
    for (const [x, y] of points) context.lineTo(x * canvas.width, y * canvas.height);
    context.lineTo(points.at(-1)[0] * canvas.width + 0.01, points.at(-1)[1] * canvas.height); // a line of no length is not drawn
    context.stroke();
  }

  function showMask() {
    const canvas = part("canvas");
    [canvas.width, canvas.height] = example.size.map((side) => Math.max(1, Math.round((side * 1600) / Math.max(...example.size))));
    const context = canvas.getContext("2d");
    const pattern = stripes(context);
    Object.assign(context, { fillStyle: pattern, strokeStyle: pattern, lineCap: "round", lineJoin: "round" });
    if (savedMask || (!example.mask && work.steps[0]?.tool === "paint")) drawStep({ tool: "clear" });
    context.globalCompositeOperation = "destination-out";
    if (savedMask) context.drawImage(savedMask, 0, 0, canvas.width, canvas.height);
    work.steps.forEach(drawStep);
    control("back").disabled = !work.steps.length;
  }

  function addStep(step) {
    work.steps.push(step);
    complain("");
    if (work.steps.length === 1) showMask();
    else drawStep(step);
  }

  function stepBack() {
    if (dragging) return;
    work.steps.pop();
    complain("");
    showMask();
  }

  const brushWidth = () => control("size").value / 100;

  function showTip(point = tip) {
    tip = point;
    const width = (100 * brushWidth() * Math.max(...example.size)) / example.size[0];
    Object.assign(part(".brush-tip").style, { left: `${100 * tip[0]}%`, top: `${100 * tip[1]}%`, width: `${width}%` });
    part(".brush-tip").hidden = false;
  }

  function chooseTool(name) {
    tool = name;
    for (const one of ["paint", "erase"]) control(one).ariaPressed = control(one).classList.toggle("on", one === tool);
  }

  function startStroke(start) {
    const brief = (point) => point.map((at) => Number(at.toFixed(4)));
    const step = { tool, width: brushWidth(), points: [brief(start)] };
    addStep(step);
    return (point) => {
      step.points.push(brief(point));
      drawStep({ ...step, points: step.points.slice(-2) });
    };
  }

  function nudgeTip(arrow, painting) {
    const to = tip.map((at, axis) => clamp(at + arrow[axis] / 50, 0, 1));
    if (painting) startStroke(tip)(to);
    showTip(to);
  }

  // The dialog

  function showPicture() {
    part("img").src = (control("input").checked && example.input) || example.target;
  }

  function showExample(fresh) {
    if (fresh.mask !== example?.mask) {
      savedMask = null;
      const image = new Image();
      image.onload = () => {
        if (example?.mask !== fresh.mask) return;
        savedMask = image;
        showMask();
      };
      if (fresh.mask) image.src = fresh.mask;
    }
    example = fresh;
    part("h2").textContent = part(".sheet").ariaLabel = `${work.mode === "crop" ? "Crop" : "Mask"} of ${example.title}`;
    part(".sheet").style.setProperty("--ratio", example.size[0] / example.size[1]);
    part(".for-input").hidden = !example.input;
    control("next").hidden = !example.next;
    showPicture();
    showBox();
    showMask();
  }

  function openOn(fresh, mode, unsaved) {
    if (!dialog) makeDialog();
    work = unsaved ?? { name: nameOf(fresh), mode, box: null, steps: [] };
    dialog.dataset.mode = mode;
    part("img").removeAttribute("src"); // or the last picture would stand in until this one has arrived
    part(".brush-tip").hidden = true;
    complain("");
    chooseTool(tool);
    showExample(fresh);
    if (!dialog.open) {
      control("shape").value = "0";
      dialog.showModal();
    } else if (mode === "crop" && isWhole()) {
      reshape(); // the shape carries over to the next picture
    }
    part(".sheet").focus();
    // The first example is selected without being named, and another window may put a new one first.
    if (state.item !== fresh.key) ask(null, null, { item: fresh.key });
  }

  function shut() {
    work = example = dragging = null;
    remember();
    dialog.close();
  }

  function cancel() {
    if (!isBusy() && (!isChanged() || confirm(`Discard your changes to this ${work.mode}?`))) shut();
  }

  async function sendWork() {
    const { dataset, created, key, mark } = example;
    let problem = "The studio is not answering. Your work is kept in this tab, so save it again when the studio is back.";
    const change = work.mode === "crop" ? { box: box() } : { steps: work.steps };
    ask(`framing.${work.mode}`, { dataset, created, key, mark, ...change }, null, (reply) => {
      // A toast would lie behind the dialog.
      problem = reply.messages.filter(({ kind }) => kind === "error").map(({ text }) => text).join(" ");
      reply.messages = reply.messages.filter(({ kind }) => kind !== "error");
      if (problem) return;
      Object.assign(work, { box: null, steps: [] });
      remember();
    });
    await turn;
    complain(problem);
    return !problem;
  }

  async function save(next) {
    if (isBusy()) return;
    dragging = null;
    dialog.ariaBusy = "true";
    const saved = !isChanged() || (await sendWork());
    if (saved && next) {
      ask(null, null, next);
      await turn;
    }
    dialog.ariaBusy = "false";
    if (saved && next && selected()) openOn(selected(), work.mode);
    else if (saved) shut();
  }

  function placeOf({ clientX, clientY }) {
    const { left, top, width, height } = part(".sheet").getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height];
  }

  function listenToPointer(easel) {
    easel.onpointerdown = (event) => {
      if (event.button || !event.isPrimary || isBusy()) return;
      easel.setPointerCapture(event.pointerId);
      dragging = work.mode === "crop" ? dragBox(event.target, placeOf(event)) : startStroke(placeOf(event));
    };
    easel.onpointermove = (event) => {
      if (!work || !event.isPrimary) return;
      dragging?.(placeOf(event));
      showTip(placeOf(event));
    };
    easel.onlostpointercapture = (event) => {
      if (!event.isPrimary) return;
      dragging = null;
      remember();
    };
    easel.onpointerleave = () => (part(".brush-tip").hidden = true);
  }

  // What a key does just now, if anything.
  function meaningOf(event) {
    const { key, shiftKey } = event;
    const onSheet = event.target === part(".sheet");
    const masking = work.mode === "mask";
    if (key === "Escape") return cancel;
    // Many keyboards give brackets with AltGr or Option.
    if (masking && (key === "[" || key === "]") && !event.metaKey) return () => (control("size").stepUp(key === "]" ? 1 : -1), showTip());
    if (event.ctrlKey || event.metaKey) return masking && key === "z" && stepBack;
    if (event.altKey) return null;
    if (onSheet && key in ARROWS) return () => (masking ? nudgeTip : nudgeBox)(ARROWS[key], shiftKey);
    if (onSheet && key === "Enter") return () => save(shiftKey && example.next);
    if (masking && onSheet && key === " ") return () => nudgeTip([0, 0], true);
    const chosen = masking && { p: "paint", e: "erase" }[key.toLowerCase()];
    return chosen && (() => chooseTool(chosen));
  }

  function makeDialog() {
    dialog = document.importNode(document.querySelector("[data-framing] template").content, true).firstElementChild;
    document.getElementById("toasts").after(dialog);
    const buttons = {
      cancel,
      save: () => save(),
      next: () => save(example.next),
      back: stepBack,
      reset: () => ((control("shape").value = "0"), setBox(WHOLE)),
      paint: () => chooseTool("paint"),
      erase: () => chooseTool("erase"),
      invert: () => addStep({ tool: "invert" }),
      // Each leaves only one brush with anything to do.
      fill: () => (addStep({ tool: "fill" }), chooseTool("erase")),
      clear: () => (addStep({ tool: "clear" }), chooseTool("paint")),
    };
    dialog.onclick = ({ target }) => {
      if (!buttons[target.name] || isBusy()) return;
      buttons[target.name]();
      if (target.disabled) part(".sheet").focus(); // a disabled button would swallow the keys
      remember();
    };
    dialog.onkeydown = (event) => {
      const meant = meaningOf(event);
      if (!meant) return;
      event.preventDefault();
      if (!isBusy()) meant();
      remember();
    };
    control("shape").onchange = () => (reshape(), remember());
    control("input").onchange = showPicture;
    control("size").oninput = () => showTip([0.5, 0.5]);
    listenToPointer(part(".easel"));
    // A browser may close a dialog by itself, as for a phone's Back.
    dialog.onclose = () => {
      if (!work || dialog.open) return;
      dialog.showModal();
      cancel();
    };
  }

  document.addEventListener("click", ({ target }) => {
    if (target.dataset?.frame) openOn(selected(), target.dataset.frame);
  });

  // What another window saves appears under the work in hand, and a reload brings that work back.
  document.addEventListener("patched", ({ target }) => {
    const fresh = target.dataset.view === "data" && selected();
    const pending = fresh && (work ?? remembered());
    if (!pending || pending.name !== nameOf(fresh)) return;
    if (!work) openOn(fresh, pending.mode, pending);
    else if (JSON.stringify(fresh) !== JSON.stringify(example)) showExample(fresh);
  });

  addEventListener("beforeunload", (event) => {
    if (work && isChanged()) event.preventDefault();
  });
})();

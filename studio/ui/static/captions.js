// Reading and mending captions in turn. Enter saves or accepts one and goes on; Page Up and Page Down only move.

const CAPTION_STEPS = { Enter: 1, PageDown: 1, PageUp: -1 };
let captionIsMoving = false;

// Until the next picture is there, keys would land in the last one's caption, or accept one that nobody has seen.
document.addEventListener("beforeinput", (event) => captionIsMoving && event.target.matches("[data-caption]") && event.preventDefault());

document.addEventListener("keydown", (event) => {
  const box = event.target;
  const step = CAPTION_STEPS[event.key];
  if (!step || !box.matches?.("[data-caption]") || event.shiftKey || event.altKey || event.isComposing) return;
  event.preventDefault();
  const accepts = event.key === "Enter";
  if (captionIsMoving || (accepts && event.repeat)) return;
  captionIsMoving = true;
  const id = draftId(box);
  const draft = drafts[id];
  const text = accepts || draft ? box.value : null;
  ask("captions.move", { ...JSON.parse(box.dataset.arguments), text, step }, null, () => drafts[id] === draft && setDraft(id, null));
  turn.then(() => {
    captionIsMoving = false;
    const next = document.querySelector("[data-caption]");
    if (!next || next === box || document.activeElement !== document.body) return; // the user has clicked elsewhere
    next.focus({ preventScroll: true });
    next.setSelectionRange(next.value.length, next.value.length);
    const gallery = document.querySelector(".gallery");
    const tile = gallery?.querySelector(".tile.on");
    if (tile) gallery.scrollTop += tile.getBoundingClientRect().top - gallery.getBoundingClientRect().top - gallery.clientHeight / 2;
  });
});

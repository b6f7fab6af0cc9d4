// Reading and mending captions in turn. Enter saves or accepts one and goes on; Page Up and Page Down only move.

const CAPTION_STEPS = { Enter: 1, PageDown: 1, PageUp: -1 };
let captionIsMoving = false;

// Until the next picture is there, keys would land in the last one's caption. They wait here, and are then replayed.
const typedAhead = [];
const CAPTION_EDITS = { insertText: "insertText", insertFromPaste: "insertText", insertLineBreak: "insertLineBreak", deleteContentBackward: "delete" };

document.addEventListener("beforeinput", (event) => {
  if (!captionIsMoving || !event.target.matches("[data-caption]")) return;
  event.preventDefault();
  const [command, text] = [CAPTION_EDITS[event.inputType], event.data];
  if (command) typedAhead.push(() => document.execCommand(command, false, text));
});

document.addEventListener("keydown", (event) => {
  const { target: box, key } = event;
  if (!box.matches?.("[data-caption]") || event.shiftKey || event.altKey || event.isComposing) return;
  if (captionIsMoving && key === "a" && (event.ctrlKey || event.metaKey)) typedAhead.push((next) => next.select());
  if (!CAPTION_STEPS[key]) return;
  event.preventDefault();
  if (event.repeat && (key === "Enter" || captionIsMoving)) return;
  if (!captionIsMoving) return moveCaption(box, key);
  // A bare second Enter would accept a caption that nobody has seen.
  const followsTyping = typedAhead.length > 0 && !typedAhead.at(-1).moves;
  if (key !== "Enter" || followsTyping) typedAhead.push(Object.assign((next) => moveCaption(next, key), { moves: true }));
});

function moveCaption(box, key) {
  captionIsMoving = true;
  const id = draftId(box);
  const draft = drafts[id];
  const text = key === "Enter" || draft ? box.value : null;
  const asked = { ...JSON.parse(box.dataset.arguments), text, step: CAPTION_STEPS[key] };
  ask("captions.move", asked, null, () => drafts[id] === draft && setDraft(id, null));
  turn.then(() => {
    captionIsMoving = false;
    const next = document.querySelector("[data-caption]");
    // There was no next picture, or the user has clicked elsewhere.
    if (!next || next === box || document.activeElement !== document.body) return void typedAhead.splice(0);
    next.focus({ preventScroll: true });
    next.setSelectionRange(next.value.length, next.value.length);
    const gallery = document.querySelector(".gallery");
    const tile = gallery?.querySelector(".tile.on");
    if (tile) gallery.scrollTop += tile.getBoundingClientRect().top - gallery.getBoundingClientRect().top - gallery.clientHeight / 2;
    while (typedAhead.length && !captionIsMoving) typedAhead.shift()(next);
  });
}

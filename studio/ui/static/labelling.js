// Joins the box editor to the Data tab. Its edits wait in this tab's storage and go with every request until the studio
// has them. So they arrive in order and before whatever the user does next, and survive a reload and a restart.

const UNSENT = "diptych-unsent-edits";
let unsent = [];
let takenButUnseen = []; // saved, but the photo that the studio last sent is from an inspection before them
let saveFailed = false;
try {
  unsent = JSON.parse(sessionStorage.getItem(UNSENT)) ?? [];
} catch {
  // Storage is off; the edits then last until a reload, which asks first.
}

function keepUnsent(edits) {
  unsent = edits;
  try {
    sessionStorage.setItem(UNSENT, JSON.stringify(unsent));
  } catch {
    // As above.
  }
}

const boxEditor = () => document.querySelector(".box-editor")?.editor;
let photoShown;

function showPhoto() {
  const sent = document.querySelector("[data-photo]")?.dataset.photo ?? "null";
  const saving = saveFailed ? "unsaved" : unsent.length ? "saving" : "saved";
  const edits = [...takenButUnseen, ...unsent];
  const showing = [sent, saving, ...edits.map(({ id }) => id)].join();
  if (!boxEditor() || showing === photoShown) return;
  photoShown = showing;
  const photo = JSON.parse(sent);
  const unsaved = edits.filter(({ dataset }) => dataset === photo?.dataset).map(({ edit, proposals }) => ({ ...edit, proposals }));
  const before = boxEditor().photo;
  boxEditor().show(photo && { ...photo, unsaved, saving });
  if (photo?.id !== before?.id) showInList(".photos .tile.on");
  if (photo?.focus?.asked !== before?.focus?.asked) showInList(".dispute.on");
}

// Within its list only: scrollIntoView would take a phone's page away from the editor.
function showInList(selector) {
  const tile = document.querySelector(selector);
  if (!tile) return;
  const [inner, outer] = [tile, tile.parentElement].map((part) => part.getBoundingClientRect());
  tile.parentElement.scrollTop += Math.min(0, inner.top - outer.top) || Math.max(0, inner.bottom - outer.bottom);
}

// After each request, with the edits that went with it and the answer, if there was one.
function settleEdits(sent, reply) {
  const { taken = [], refused = [] } = reply?.edits ?? {};
  if (sent.length) {
    saveFailed = taken.length < sent.length;
    takenButUnseen.push(...sent.filter(({ id }) => taken.includes(id)));
    keepUnsent(unsent.filter(({ id }) => !taken.includes(id) && !refused.includes(id)));
  }
  if (reply?.state?.tab === "data" && !document.querySelector("[data-photo][data-stale]")) takenButUnseen = [];
  showPhoto();
}

document.addEventListener("boxes-edit", ({ detail }) => {
  keepUnsent([...unsent, { ...detail, id: crypto.getRandomValues(new Uint32Array(3)).join("-") }]);
  showPhoto();
  if (waiting < 2) ask(); // else one that has not left yet takes it along
});

document.addEventListener("boxes-select", ({ detail }) => ask("labelling.move", { ...detail, dataset: boxEditor().photo.dataset }));

document.addEventListener("boxes-mounted", () => {
  photoShown = null;
  showPhoto();
});

document.addEventListener("click", ({ target, detail }) => {
  // The tab's Undo takes back an edit that the editor's own steps may count on.
  if (target.dataset?.do === "data.undo") boxEditor()?.steps.forget();
  if (!detail || !target.closest("[data-view=data_photos] button, #checks .finding [data-set], [data-do='data.undo']")) return;
  // After a click the keys are the editor's.
  document.querySelector(".box-editor [tabindex]")?.focus({ preventScroll: true });
  if (target.closest(".tile, .dispute, .finding")) document.querySelector(".box-editor").scrollIntoView({ block: "nearest" });
});

addEventListener("beforeunload", (event) => unsent.length && saveFailed && event.preventDefault());

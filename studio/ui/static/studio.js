// Sends what the user does to the server, and shows what comes back. Gradio supplies `server`.

const STORED = "diptych-view";
const known = {};
let state = {};
let turn = Promise.resolve();
let waiting = 0;
let timer;
let offline;
try {
  // A reload keeps this tab's own view, whichever tab stored one last. A new tab starts from the last.
  state = JSON.parse(sessionStorage.getItem(STORED) ?? localStorage.getItem(STORED)) ?? {};
} catch {
  // Storage is off or holds rubbish; the server's defaults will do.
}

function toast(text, kind) {
  // A save that fails is tried again each second.
  if (kind === "error") document.querySelectorAll(".toast.error").forEach((box) => box.firstChild.textContent === text && box.remove());
  const box = Object.assign(document.createElement("div"), { className: `toast ${kind}` });
  const close = Object.assign(document.createElement("button"), { textContent: "×", ariaLabel: "Close" });
  close.onclick = () => box.remove();
  box.append(Object.assign(document.createElement("span"), { textContent: text }), close);
  document.getElementById("toasts").append(box);
  if (kind === "done" || kind === "kept") setTimeout(() => box.remove(), kind === "done" ? 6000 : 20000);
  return box;
}

// A restart ends every login, and the gate then refuses what a closed studio would not answer at all.
async function showOffline() {
  const signedOut = await fetch("/gradio_api/app_id").then(({ status }) => status === 401, () => false);
  const unsaved = unsent.length ? " Your boxes are not saved yet. Keep this tab open, and they are saved afterwards."
    : Object.keys(drafts).length ? " Your caption is not saved yet. Keep this tab open, and it is saved afterwards." : "";
  const why = signedOut ? "You are no longer signed in. If the studio was restarted, its window shows the passwords." : "The studio is not answering. If its window was closed, start it again.";
  offline ??= toast("", "offline");
  offline.firstChild.textContent = why + unsaved;
  if (signedOut) Object.assign(offline.lastChild, { textContent: "Sign in again", ariaLabel: null, className: "way-on", onclick: () => location.reload() });
}

function show(reply) {
  state = reply.state;
  try {
    for (const storage of [sessionStorage, localStorage]) storage.setItem(STORED, JSON.stringify(state));
  } catch {
    // Only a reload's selection is lost.
  }
  const tab = document.querySelector(`#tabs [role=tab][data-tab-id="${state.tab}"]`);
  // With more requests waiting, the user may already be on another tab.
  if (tab && tab.ariaSelected !== "true" && waiting === 1) tab.click();
  for (const [name, view] of Object.entries(reply.views)) {
    const container = document.querySelector(`[data-view="${name}"]`);
    if (!container) continue;
    patch(container, view.html);
    container.digest = known[name] = view.digest;
  }
  sendSignals();
  requestAnimationFrame(() => document.querySelectorAll(`[data-view="${state.tab}"] [data-plot]`).forEach(drawPlot));
  reply.messages.forEach(({ text, kind }) => toast(text, kind));
  if (reply.download) Object.assign(document.createElement("a"), { href: reply.download, download: "" }).click();
}

// One request at a time, so that an old poll can never undo a newer choice.
function ask(action, args, changes, answered) {
  waiting += 1;
  clearTimeout(timer);
  turn = turn.then(async () => {
    let reply;
    const edits = unsent;
    try {
      Object.assign(state, changes);
      for (const name in known) {
        if (document.querySelector(`[data-view="${name}"]`)?.digest !== known[name]) delete known[name];
      }
      reply = await server.ask({ state, known, action, arguments: args, edits });
    } catch {
      // Reported below, once.
    }
    try {
      if (reply?.state) {
        offline = offline?.remove();
        if (reply.acted) document.querySelectorAll(".toast.error").forEach((box) => box.remove());
        answered?.(reply);
        show(reply);
      } else {
        await showOffline();
      }
      markUnsaved(!reply?.state);
      settleEdits(edits, reply);
    } finally {
      if (--waiting === 0) timer = setTimeout(poll, reply?.busy ? 300 : 1000);
    }
  }).catch(console.error);
}

function poll() {
  // A viewer's login would have them refused, so they wait for the owner's.
  if (finishedDrafts().length && !document.querySelector(".chip.viewer")) finishedDrafts().forEach(([id]) => sendDraft(id));
  else if (document.hidden && !unsent.length) timer = setTimeout(poll, 500);
  else ask();
}

function sendDraft(id) {
  const draft = drafts[id];
  ask(draft.action, draft.args, null, () => drafts[id] === draft && setDraft(id, null));
}

function act(element, values) {
  if (element.dataset.confirm && !confirm(element.dataset.confirm)) return;
  ask(element.dataset.do, { ...JSON.parse(element.dataset.arguments), ...values });
}

async function receive(zone, gathering, part = zone.dataset.zone ?? "") {
  const stop = new AbortController();
  const view = zone.closest("[data-view]");
  const shown = JSON.parse(zone.dataset.arguments ?? "{}"); // another dataset may be on the screen when the upload ends
  const box = toast("Reading the files…", "upload");
  box.lastChild.textContent = box.lastChild.ariaLabel = "Cancel";
  box.lastChild.onclick = () => stop.abort();
  try {
    const files = await gathering;
    if (!files.length) throw new Error("There were no files in what was dropped.");
    stop.signal.throwIfAborted();
    const report = (share) => (box.firstChild.textContent = `Uploading ${files.length.toLocaleString()} files: ${Math.round(100 * share)}%`);
    const dropped = { ...shown, files: await send(files, report, stop.signal), zone: part };
    if (zone.dataset.drop) ask(zone.dataset.drop, dropped);
    else signal(view, "upload", dropped);
  } catch (error) {
    toast(stop.signal.aborted ? "Cancelled. Nothing was changed." : error.message, stop.signal.aborted ? "done" : "error");
  } finally {
    box.remove();
  }
}

async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    toast("Copied.", "done");
  } catch {
    prompt("Copy this:", text); // a page served over plain HTTP to another computer has no clipboard
  }
}

function reveal(section) {
  section.open = true;
  section.querySelector("select, input")?.focus({ preventScroll: true });
  section.scrollIntoView({ block: "nearest" });
}

document.addEventListener("click", (event) => {
  if (event.target.dataset?.opens) return reveal(document.getElementById(event.target.dataset.opens));
  if (event.target.dataset?.copy) return copy(event.target.dataset.copy);
  const tab = event.target.closest("#tabs [role=tab]");
  const element = event.target.closest("button[data-do], [data-set]");
  if (tab && (event.isTrusted || tab.dataset.tabId !== state.tab)) ask(null, null, { tab: tab.dataset.tabId });
  else if (element?.dataset.set) ask(null, null, JSON.parse(element.dataset.set));
  else if (element && (event.detail < 2 || "repeats" in element.dataset)) act(element); // a double click counts once
});

document.addEventListener("submit", (event) => {
  if (!event.target.dataset.do) return;
  event.preventDefault();
  act(event.target, Object.fromEntries(new FormData(event.target, event.submitter)));
});

document.addEventListener("change", ({ target }) => {
  if (target.type === "file" && target.closest("[data-drop]")) {
    receive(target.closest("[data-drop]"), [...target.files].map((file) => [file.webkitRelativePath || file.name, file]));
    target.value = "";
  } else if (target.type === "checkbox" && target.dataset.do) {
    act(target);
  } else if ("keeps" in target.dataset) {
    keepDraft(target);
    sendDraft(draftId(target));
  } else if (target.dataset.do) {
    act(target, { [target.name]: target.value });
  }
});

document.addEventListener("input", ({ target }) => {
  if ("keeps" in target.dataset) keepDraft(target);
  target.closest(".wipe")?.style.setProperty("--wipe", `${target.value}%`);
  if (target.dataset.slide) {
    const value = target.dataset.stops ? JSON.parse(target.dataset.stops)[target.value] : Number(target.value);
    ask(null, null, { [target.dataset.slide]: value });
  }
});

// A drop anywhere on a tab counts, and none may make the browser leave the studio to show the file.
const zoneAt = (event) => event.target.closest?.("[data-drop]") ?? document.querySelector(`[data-view^="${state.tab}"] [data-drop]`);
for (const name of ["dragenter", "dragover", "dragleave", "drop"]) {
  document.addEventListener(name, (event) => {
    if (!event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    document.querySelectorAll(".over-it").forEach((zone) => zone.classList.remove("over-it"));
    // Gradio would empty the place of another input before it knows whether the drop is one sound picture.
    const place = event.target.closest?.("#more-inputs > [id^=input]");
    if (place) event.stopPropagation();
    if (name === "dragover") (place ?? zoneAt(event))?.classList.add("over-it");
    if (name === "drop" && zoneAt(event)) receive(zoneAt(event), droppedFiles(event.dataTransfer), place?.id.replace("input", ""));
  }, true);
}

ask();

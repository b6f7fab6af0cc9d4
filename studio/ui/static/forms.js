// The little that the page does for Gradio's components. ui/forms/bridge.py is the other half.

function signal(element, event, data = null) {
  element.dispatchEvent(new CustomEvent("signal", { bubbles: true, detail: [event, data] }));
}

// A view that Gradio has just mounted anew sends all of its signals, for the components that came with it.
// One that has only failed for a moment, as during a rename, sends none: its form would be emptied.
function sendSignals() {
  for (const element of document.querySelectorAll("[data-signal]")) {
    const { signal: event, value } = element.dataset;
    const sent = (element.closest("[data-view]").sent ??= {});
    if (sent[event] !== value) signal(element, event);
    sent[event] = value;
  }
}

document.addEventListener("click", ({ target }) => target.dataset?.fires && signal(target, target.dataset.fires));

document.addEventListener("diptych-refresh", () => waiting > 1 || ask());

// What is chosen in the history appears above it, which scrolls back if a third of it is out of sight.
document.addEventListener("click", ({ target }) => {
  const stage = target.closest(".history .tries button") && document.getElementById("stage");
  const { top, bottom } = stage?.getBoundingClientRect() ?? {};
  if (2 * top + bottom < 0) stage.scrollIntoView({ block: "nearest", behavior: "smooth" });
});

// A number field drops a comma, so that 0,7 would become 7.
document.addEventListener("beforeinput", (event) => {
  if (event.data !== "," || event.target.type !== "number" || event.target.step === "1") return;
  event.preventDefault();
  document.execCommand("insertText", false, ".");
});

// A double click counts once.
document.addEventListener("click", (event) => event.detail > 1 && event.target.closest(".line > button") && event.stopPropagation(), true);

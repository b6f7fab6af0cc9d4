// Spares Gradio's picture editor the frames that nobody needs. Without a graphics chip, as over a remote desktop, they
// hold up the answer to a stroke by most of a second. The editor announces its PixiJS application under this name.

function lighten(app) {
  const paper = app.stage.children.flatMap((part) => part.children).find((part) => part.filters?.length);
  if (paper) paper.filters = null; // a blurred shadow, in every frame; the page's own colour shows the edge instead
  // It would go on drawing for half a second. Whatever changes next starts it again.
  app.canvas.addEventListener("pointerup", () => setTimeout(() => {
    if (!app.renderer) return;
    app.ticker.stop();
    app.render();
  }));
}

// The editor measures its place before it starts, and misses a change of size while it does, as when the components
// under it arrive. This measures again as soon as the canvas is in that place, before a picture is fitted to it.
function measureAgain(app) {
  new MutationObserver((_, observer) => {
    const place = app.renderer && app.canvas.parentElement;
    if (place || !app.renderer) observer.disconnect();
    if (place?.clientHeight) app.renderer.resize(place.clientWidth, place.clientHeight);
  }).observe(document.body, { childList: true, subtree: true });
}

Object.defineProperty(globalThis, "__PIXI_APP__", {
  configurable: true,
  set(app) {
    const init = app.init.bind(app);
    app.init = async (options) => {
      await init({ ...options, backgroundColor: 0, backgroundAlpha: 0, antialias: false });
      measureAgain(app);
      app.ticker.addOnce(() => lighten(app));
    };
  },
});

// The pad's own `input` event would make it upload itself twice for each stroke, and ten times for a new picture.
const padChanged = () => setTimeout(() => signal(document.querySelector("[data-view=use_drop]"), "input"));
document.addEventListener("pointerdown", ({ target }) => {
  if (target.matches("#pad canvas")) addEventListener("pointerup", padChanged, { once: true });
}, true);
const UNDO_AND_REDO = "#pad .icon-button-wrapper button:not(:last-of-type)"; // the last, Clear, has an event of its own
document.addEventListener("click", ({ target }) => target.closest(UNDO_AND_REDO) && padChanged(), true);

// Brings the page in line with freshly rendered HTML without disturbing what the user is doing:
// focus, half-typed text, open sections, the wipe's position and the plot's zoom all survive.

const keyOf = (node) => node.dataset?.key ?? null;
const alike = (a, b) => a.nodeName === b.nodeName && keyOf(a) === keyOf(b) && a.type === b.type;
const defaultChoice = (select) => select.querySelector("option[selected]")?.value;

function patchAttributes(old, fresh) {
  const usersOwn = (name) => name === "open" || (name === "style" && "ownStyle" in fresh.dataset);
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !usersOwn(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value && !usersOwn(name)) old.setAttribute(name, value);
  }
}

function patchNode(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if ("plot" in fresh.dataset) {
    old.dataset.plot = fresh.dataset.plot;
    return;
  }
  const stated = (node) => (node.nodeName === "SELECT" ? defaultChoice(node) : node.defaultValue);
  const [before, after, shown] = [stated(old), stated(fresh), old.value];
  patchAttributes(old, fresh);
  patchChildren(old, fresh);
  const typing = old === document.activeElement && ["text", "textarea"].includes(old.type);
  if (old.type === "checkbox") old.checked = old.defaultChecked;
  else if (after !== undefined && before !== after && !typing && old.type !== "file") old.value = after;
  // The choice stays with its position, which a new option may have given to another name.
  else if (old.nodeName === "SELECT" && old.value !== shown) old.value = shown;
}

function patchChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  const keys = new Set(wanted.map(keyOf));
  let here = old.firstChild;
  const drop = () => {
    const gone = here;
    here = here.nextSibling;
    old.removeChild(gone); // a form's field can hide the form's own remove()
  };
  for (const node of wanted) {
    while (here && keyOf(here) !== null && !keys.has(keyOf(here))) drop();
    // Moving a node would take its focus, so whatever stands before a keyed one is dropped instead.
    let match = here;
    if (keyOf(node) !== null) while (match && !alike(match, node)) match = match.nextSibling;
    if (match && alike(match, node)) {
      while (here !== match) drop();
      patchNode(here, node);
      here = here.nextSibling;
    } else {
      old.insertBefore(node, here);
    }
  }
  while (here) drop();
}

function patch(container, html) {
  const fresh = document.createElement("template");
  fresh.innerHTML = html;
  // Blank text between tags would be matched against elements and push everything out of step.
  const walker = document.createTreeWalker(fresh.content, NodeFilter.SHOW_TEXT);
  const blanks = [];
  while (walker.nextNode()) {
    const { nodeValue, parentElement } = walker.currentNode;
    if (/^\s*\n\s*$/.test(nodeValue) && !parentElement?.matches(".spans > span")) blanks.push(walker.currentNode);
  }
  blanks.forEach((node) => node.remove());
  patchChildren(container, fresh.content);
  container.dispatchEvent(new Event("patched", { bubbles: true }));
}

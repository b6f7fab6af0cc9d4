// A group of choices is one stop for Tab, and the arrow keys, Home and End move and choose within it.
// In a group marked data-only-moves, choosing has consequences, and so it is left to Enter and Space.

const GROUPS = "[role=radiogroup], [data-view] [role=toolbar]";
const choicesIn = (group) => [...group.querySelectorAll("button:enabled:not(details:not([open]) *)")];

// Done as Tab goes down, because each render takes away the attributes that the server did not send.
function leaveOneStop(group) {
  const choices = choicesIn(group);
  const chosen = choices.find((one) => one.matches("[aria-checked=true], [aria-pressed=true]"));
  const stop = choices.find((one) => one === document.activeElement) ?? chosen ?? choices[0];
  for (const one of choices) one.tabIndex = one === stop ? 0 : -1;
}

function choiceAfter(key, choices, here) {
  const top = (one) => Math.round(one.getBoundingClientRect().top);
  const across = choices.filter((one) => top(one) === top(choices[0])).length;
  const row = across < choices.length ? across : 1;
  const last = choices.length - 1;
  const moves = { ArrowLeft: here ? here - 1 : last, ArrowRight: here < last ? here + 1 : 0, Home: 0, End: last };
  return choices[{ ...moves, ArrowUp: here < row ? here : here - row, ArrowDown: Math.min(here + row, last) }[key]];
}

document.addEventListener("keydown", (event) => {
  if (event.key === "Tab") return document.querySelectorAll(GROUPS).forEach(leaveOneStop);
  const group = event.target.closest?.(GROUPS);
  const choices = group ? choicesIn(group) : [];
  if (!choices.includes(event.target) || event.altKey || event.ctrlKey || event.metaKey) return;
  const next = choiceAfter(event.key, choices, choices.indexOf(event.target));
  if (!next) return;
  event.preventDefault();
  next.focus();
  if (next !== event.target && !("onlyMoves" in group.dataset)) next.click();
});

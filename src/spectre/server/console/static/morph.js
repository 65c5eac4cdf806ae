// Bringing a page in line with a fresh copy, and touching only what differs.
//
// An element is known by its `id` or `data-key`, and otherwise by its place among those of its tag.
//   data-own     It belongs to the reader or to the script, and is left alone.
//   data-log     While someone reads in it, it keeps the entries that the fresh copy no longer has.
//   data-queue   It holds decisions. Nothing in it moves, up to the last of them.

const READERS_ATTRIBUTES = new Set(["open", "style", "inert", "aria-invalid", "data-after-gap"]);
const LONGEST_LOG = 1000;

export const all = (root, selector) => [...root.querySelectorAll(selector)];
export const keyOf = (node) => node.id || node.dataset?.key;
const isAtEnd = (log) => log.scrollHeight - log.scrollTop - log.clientHeight < 8;
const isSelected = (node) => !getSelection().isCollapsed && getSelection().containsNode(node, true);
const isBeingRead = (log) => !isAtEnd(log) || isSelected(log) || log.querySelector("details[open]");

export function followLogs(logs) {
  for (const log of logs) log.scrollTop = log.scrollHeight;
}

// Gives the number of new decisions that it withheld, and whether it left a selected value out of date.
export function update(page, fresh, { tidy = false } = {}) {
  const following = all(page, "[data-follows]").filter((log) => !isBeingRead(log));
  const run = { tidy, withheld: 0, isBehind: false };
  morph(page, fresh, run);
  followLogs(following);
  return run;
}

function morph(old, fresh, run) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if (old.matches("[data-own]")) return;
  if (old.matches("pre") && isSelected(old)) {
    run.isBehind ||= old.textContent !== fresh.textContent;
    return;
  }
  copyAttributes(old, fresh);
  if (old.matches("[data-queue]") && !run.tidy) morphQueue(old, fresh, run);
  else if (old.matches("[data-log]") && isBeingRead(old)) extendLog(old, fresh, run);
  else morphNodes(old, [...old.childNodes], [...fresh.childNodes], run);
}

function copyAttributes(old, fresh) {
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (READERS_ATTRIBUTES.has(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
}

// `olds` are the last children of `parent`.
function morphNodes(parent, olds, freshes, run) {
  const identity = (node) => `${node.nodeName} ${keyOf(node) ?? ""} ${node.matches?.("[data-own]")}`;
  const unpaired = Map.groupBy(olds.toReversed(), identity);
  const pairs = freshes.map((fresh) => [unpaired.get(identity(fresh))?.pop(), fresh]);
  const before = olds.length ? olds[0].previousSibling : parent.lastChild;
  for (const gone of [...unpaired.values()].flat()) gone.remove();
  let cursor = before ? before.nextSibling : parent.firstChild;
  for (const [old, fresh] of pairs) {
    if (old) morph(old, fresh, run);
    if (fresh.matches?.(".decision")) arrive(old ?? fresh);
    if (old?.nodeType === Node.ELEMENT_NODE) {
      // Moving an element would reset its scrolling, so the blank text before it moves instead.
      while (cursor !== old && cursor?.nodeType === Node.TEXT_NODE && !cursor.data.trim()) cursor = cursor.nextSibling;
    }
    if (old && old === cursor) cursor = cursor.nextSibling;
    else parent.insertBefore(old ?? fresh, cursor);
  }
}

// A finger may already be on its way to the place where a decision appears, or to which it moves.
function arrive(card) {
  card.inert = true;
  card.animate({ opacity: [0.2, 1] }, 700);
  setTimeout(() => (card.inert = false), 700);
}

function morphQueue(old, fresh, run) {
  const olds = [...old.children];
  const freshes = [...fresh.children];
  const fixed = olds.slice(0, olds.findLastIndex((each) => each.matches(".decision")) + 1);
  const keys = new Set(fixed.map(keyOf));
  const end = freshes.findLastIndex((each) => keys.has(keyOf(each))) + 1;
  run.withheld += freshes.slice(0, end).filter((each) => each.matches(".decision") && !keys.has(keyOf(each))).length;
  morphNodes(old, olds.slice(fixed.length), freshes.slice(end), run);
}

function extendLog(old, fresh, run) {
  const known = new Map([...old.children].map((entry) => [keyOf(entry), entry]));
  const freshes = [...fresh.children];
  if (!freshes.some((entry) => known.has(keyOf(entry)))) freshes[0]?.setAttribute("data-after-gap", "");
  for (const entry of freshes) {
    if (known.has(keyOf(entry))) morph(known.get(keyOf(entry)), entry, run);
    else if (old.children.length < LONGEST_LOG) old.append(entry);
    else run.isBehind = true;
  }
}

// Keeping a page up to date. A decision that no longer holds stays in its place, covered by how it ended.

import { followCurrent, prepareDrawings } from "./drawings.js";
import { all, keyOf, update } from "./morph.js";
import { ask, documentOf, SignedOut } from "./requests.js";

const main = document.querySelector("main");
const element = (id) => document.getElementById(id);
const MOST_ENDED = 50;
let listed = new Set(all(main, ".decision").map(versionOf));
let withheld = 0;
let turn = Promise.resolve();

function versionOf(card) {
  return `${keyOf(card)} ${card.dataset.version}`;
}

// Gives whether the card is covered.
export async function cover(card) {
  const response = await ask(card.dataset.ending);
  if (response.status === 204) return false;
  if (!response.ok && response.status !== 404) throw new Error(response.statusText);
  const ending = response.ok ? (await documentOf(response)).body.firstElementChild : element("removed").content.cloneNode(true);
  const isKnown = card.querySelector(".cover [data-tidy]") && ending.querySelector("[data-tidy]");
  if (!isKnown) card.querySelector(".cover").replaceChildren(ending);
  if (card.querySelector("[data-over]")) {
    card.dataset.key += " over"; // the same decision may open again, and is then a new card
    main.dataset.seen = "";
  }
  for (const forms of all(card, ".actions > :first-child, .toolbar")) forms.inert = true;
  return true;
}

export function show(page, options) {
  const fresh = page.querySelector("main");
  listed = new Set(all(fresh, ".decision").map(versionOf));
  const run = followCurrent(() => update(main, fresh, options));
  prepareDrawings();
  withheld = run.withheld;
  if (run.isBehind) main.dataset.seen = "";
}

function uncover() {
  for (const card of all(main, ".decision:has(.ending)")) {
    if (card.querySelector("[data-over]")) card.remove();
    card.querySelector(".cover").replaceChildren();
    for (const forms of all(card, "[inert]")) forms.inert = false;
  }
}

async function fetchAndShow(tidy) {
  const address = new URL(location);
  const isCrowded = all(main, "[data-over]").length >= MOST_ENDED; // a page left alone all day must not grow
  if (main.dataset.seen && !tidy) address.searchParams.set("seen", main.dataset.seen);
  const response = await ask(address);
  if (!response.ok) throw new Error((await response.json()).error.message, { cause: "refused" });
  if (response.status !== 204 && (tidy || !isCrowded)) {
    const page = await documentOf(response);
    if (tidy) uncover();
    show(page, { tidy });
  }
  const doubtful = all(main, ".decision:not(:has([data-over]))").filter((card) => isCrowded || !listed.has(versionOf(card)));
  await Promise.all(doubtful.map(cover));
}

function report(failure) {
  const isSignedOut = failure instanceof SignedOut;
  const reason = failure?.cause === "refused" ? failure.message : "The server does not answer.";
  element("offline").hidden = !failure;
  element("why").textContent = isSignedOut ? "Your session has ended." : reason;
  element("renew")?.toggleAttribute("hidden", !isSignedOut);
  const ended = all(main, "[data-over]").length;
  const news = [withheld && `${withheld} new`, ended && `${ended} settled`, ended >= MOST_ENDED && "not updating"].filter(Boolean);
  element("withheld").hidden = !withheld && ended < 2;
  element("news").textContent = news.join(", ");
}

// One at a time, so that an older copy never follows a newer one.
export function refresh({ tidy = false } = {}) {
  return (turn = turn.then(() => fetchAndShow(tidy)).then(() => report(null), report));
}

export async function poll() {
  for (let took = 0; main.dataset.poll; ) {
    await new Promise((wake) => setTimeout(wake, Math.max(main.dataset.poll, 3 * took))); // a heavy page asks less often
    if (document.hidden) continue;
    const began = performance.now();
    await refresh();
    took = Math.min(performance.now() - began, 2000);
  }
}

addEventListener("visibilitychange", () => main.dataset.poll && !document.hidden && refresh());
addEventListener("click", ({ target }) => target.matches("[data-tidy]") && refresh({ tidy: true }));

// Every page works without this script. It keeps one up to date, by fetching it again and swapping what changed.

const main = document.querySelector("main");
const all = (root, selector) => [...root.querySelectorAll(selector)];

// A region is not replaced while someone fills in its form or points at a row. A stale form is safe to send,
// because it names its wait or attempt.
const isInUse = (region) =>
  region.querySelector("form:focus-within, [data-edited], .menu[open], .option[open]") ||
  ("steady" in region.dataset && region.querySelector(":is(article, tr):is(:hover, :focus-within)"));

function swap(region, fresh) {
  const folds = all(fresh, "details:not(.menu, .option)");
  all(region, "details:not(.menu, .option)").forEach((fold, index) => {
    if (folds[index]?.firstElementChild.textContent === fold.firstElementChild.textContent) folds[index].open = fold.open;
  });
  region.replaceWith(fresh);
  if (fresh.id === "graph") showCurrentNode();
}

async function refresh(whole) {
  const address = new URL(location);
  if (main.dataset.seen && !whole) address.searchParams.set("seen", main.dataset.seen);
  const response = await fetch(address);
  if (!response.ok) throw new Error(response.statusText);
  if (response.status === 204) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  const times = new Map(all(page, "[data-relative]").map((time) => [time.dateTime, time.textContent]));
  for (const time of all(main, "[data-relative]")) time.textContent = times.get(time.dateTime) ?? time.textContent;
  Object.assign(main.dataset, page.querySelector("main").dataset);
  for (const region of all(main, "[data-live]")) {
    const fresh = page.getElementById(region.id);
    if (fresh.dataset.live === region.dataset.live) continue;
    if (isInUse(region)) main.dataset.seen = "";
    else swap(region, fresh);
  }
}

async function poll() {
  for (let round = 1, took = 0; ; round++) {
    await new Promise((wake) => setTimeout(wake, Math.max(main.dataset.poll, 5 * took))); // a heavy page asks less often
    if (document.hidden) continue;
    const began = performance.now();
    const succeeded = await refresh(round % 30 === 0).then(() => true, () => false);
    document.querySelector(".offline").hidden = succeeded;
    took = Math.min(performance.now() - began, 6000);
  }
}

function showCurrentNode() {
  const canvas = document.querySelector(".canvas");
  if (!canvas || canvas.matches(":hover")) return;
  const node = canvas.querySelector(".current").getBoundingClientRect();
  const frame = canvas.getBoundingClientRect();
  if (node.top < frame.top || node.bottom > frame.bottom) canvas.scrollTop += node.top - frame.top - frame.height / 2;
  if (node.left < frame.left || node.right > frame.right) canvas.scrollLeft += node.left - frame.left - 40;
}

// A link may carry the token after `#token=`, a part of the address that is never sent to a server.
function signInFromLink() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (!token) return;
  history.replaceState(null, "", location.pathname + location.search);
  const form = document.getElementById("sign-in");
  if (!form) return;
  form.elements.token.value = decodeURIComponent(token);
  form.submit();
}

addEventListener("input", ({ target }) => target.toggleAttribute("data-edited", target.value !== ""));
addEventListener("keydown", ({ key }) => key === "Escape" && all(main, ".menu[open]").forEach((menu) => (menu.open = false)));
for (const button of all(main, "[data-back]")) Object.assign(button, { hidden: false, onclick: () => history.back() });
signInFromLink();
showCurrentNode();
if (main.dataset.poll) poll();

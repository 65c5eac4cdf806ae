// Forms answer in place: the page stays, and each problem stands by its field.
//   data-leaves   The browser sends it.
//   data-opens    On success, the page of what it made is opened.

import { cover, refresh, show } from "./live.js";
import { all } from "./morph.js";
import { ask, documentOf, SignedOut } from "./requests.js";
import { zone } from "./times.js";

const session = document.getElementById("session");
const sending = new WeakSet();
const UNKNOWN = "No answer came from the server, so this may or may not have been done. It is safe to send it again.";

function say(form, message, path = "") {
  const fits = (slot) => `${path}.`.startsWith(`${slot.dataset.path}.`) || !slot.dataset.path;
  const [slot] = all(form, ".problem").filter(fits).sort((a, b) => b.dataset.path.length - a.dataset.path.length);
  const rest = path.slice(slot.dataset.path?.length).replace(/^\./, "");
  slot.textContent += `${slot.textContent && "\n"}${rest && `${rest}: `}${message}`;
  slot.closest(".field")?.querySelector("input, select, textarea").setAttribute("aria-invalid", "true");
}

function clear(part) {
  for (const slot of all(part, ".problem")) slot.textContent = "";
  for (const control of all(part, "[aria-invalid]")) control.removeAttribute("aria-invalid");
}

function askToSignIn() {
  session.querySelector("form")?.remove();
  session.append(document.getElementById("renewal").content.cloneNode(true));
  session.showModal();
}

async function send(form, button) {
  const body = new URLSearchParams(new FormData(form, button));
  const address = button?.getAttribute("formaction") ?? form.getAttribute("action");
  const response = await ask(address, { method: "POST", body, patience: 120_000 });
  if (response.headers.get("content-type")?.startsWith("text/html")) return show(await documentOf(response));
  const { error, location: next } = await response.json();
  if (!error && form.matches("[data-opens]")) return location.assign(next);
  if (!error) {
    form.closest("dialog")?.close();
    form.closest(".menu")?.removeAttribute("open");
    return refresh();
  }
  const card = form.closest(".decision");
  if (response.status === 409 && card && (await cover(card))) {
    return card.querySelector(".ending").prepend(document.getElementById("second").content.cloneNode(true));
  }
  for (const { message, path } of error.problems.length ? error.problems : [error]) say(form, message, path);
  form.querySelector("[aria-invalid]")?.focus();
}

function failed(form, failure) {
  if (!(failure instanceof SignedOut)) return say(form, UNKNOWN);
  if (form.closest("dialog")) return say(form, "That is not the access token.");
  say(form, `Your session had ended, so this was not sent.${session ? "" : " Sign in again in another tab."}`);
  if (session) askToSignIn();
}

addEventListener("submit", async (event) => {
  const form = event.target;
  for (const control of all(form, "[name=zone]")) control.value = zone;
  if (form.getAttribute("method") !== "post" || form.matches("[data-leaves]")) return;
  event.preventDefault();
  if (sending.has(form)) return;
  sending.add(form);
  clear(form);
  form.style.opacity = 0.6;
  await send(form, event.submitter).catch((failure) => failed(form, failure));
  form.style.opacity = "";
  sending.delete(form);
});

// The browser's own checks speak in the same place as the server's.
addEventListener("invalid", (event) => {
  const field = event.target.closest("div.field");
  if (!field) return;
  event.preventDefault();
  clear(field);
  say(field, event.target.validationMessage, field.querySelector(".problem").dataset.path);
  event.target.form.querySelector(":invalid:not(fieldset)").focus();
}, true);
addEventListener("input", ({ target }) => target.closest("div.field") && clear(target.closest("div.field")));
addEventListener("click", ({ target }) => target.id === "renew" && askToSignIn());

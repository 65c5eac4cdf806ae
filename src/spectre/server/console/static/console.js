// Every page works without this script. With it, a page keeps itself up to date and its forms answer in place.

import { prepareDrawings } from "./drawings.js";
import "./forms.js";
import { poll } from "./live.js";
import { all, followLogs } from "./morph.js";
import { localize, zone } from "./times.js";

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

function selectLine(editor, number) {
  const lines = editor.value.split("\n");
  const start = lines.slice(0, number - 1).join("\n").length + (number > 1);
  editor.focus();
  editor.setSelectionRange(start, start + (lines[number - 1] ?? "").length);
  editor.scrollTop = (editor.scrollHeight * (number - 3)) / lines.length;
}

function closeMenus(spared) {
  for (const menu of all(document, ".menu[open]")) menu.open = menu.contains(spared);
}

addEventListener("keydown", ({ key }) => key === "Escape" && closeMenus(null));
addEventListener("click", (event) => {
  const { target } = event;
  closeMenus(target);
  if (target.matches("[data-back]")) history.back();
  if (!target.matches("[data-line]")) return;
  event.preventDefault();
  selectLine(document.getElementById("text"), Number(target.dataset.line));
});

signInFromLink();
for (const button of all(document, "[data-back]")) button.hidden = history.length < 2;
for (const name of all(document, "#zone")) name.textContent = zone;
localize(document);
prepareDrawings();
followLogs(all(document, "[data-follows]"));
poll();

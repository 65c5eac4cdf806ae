// Fitting, zooming and panning a graph, and keeping the present node or line in view.

import { all } from "./morph.js";

const STEP = 1.3;
const LEAST_READABLE = 0.75;

const scaleOf = (graph) => graph.getBoundingClientRect().width / graph.width.baseVal.value;

function zoom(canvas, scale) {
  const graph = canvas.querySelector(".graph");
  if (!graph) return;
  const change = Math.min(scale, 3) / scaleOf(graph);
  const left = (canvas.scrollLeft + canvas.clientWidth / 2) * change - canvas.clientWidth / 2;
  const top = (canvas.scrollTop + canvas.clientHeight / 2) * change - canvas.clientHeight / 2;
  graph.style.width = `${graph.width.baseVal.value * Math.min(scale, 3)}px`;
  canvas.scrollTo(left, top);
}

function isInView(canvas) {
  const node = canvas.querySelector(".current")?.getBoundingClientRect();
  const frame = canvas.getBoundingClientRect();
  return node && node.top >= frame.top && node.top + 20 <= frame.bottom && node.left >= frame.left && node.left < frame.right;
}

function goToCurrent(canvas) {
  const node = canvas.querySelector(".current")?.getBoundingClientRect();
  const frame = canvas.getBoundingClientRect();
  if (!node) return;
  const isAside = node.right > frame.right || node.left < frame.left;
  const margin = Math.max(0, frame.width - node.width) / 2;
  canvas.scrollBy(isAside ? node.left - frame.left - margin : 0, node.top - frame.top - frame.height / 2);
}

const touched = new WeakSet();
const prepared = new WeakSet();

// A drawing follows the loop until someone scrolls or opens something in it, and again after "Go to current".
export function followCurrent(change) {
  const result = change();
  for (const canvas of all(document, ".canvas")) if (!touched.has(canvas) && !isInView(canvas)) goToCurrent(canvas);
  return result;
}

export function prepareDrawings() {
  for (const canvas of all(document, ".canvas").filter((each) => !prepared.has(each))) {
    prepared.add(canvas);
    canvas.closest(".drawing").querySelector(".tools").hidden = false;
    const width = canvas.querySelector(".graph")?.width.baseVal.value;
    const fitting = canvas.clientWidth / width;
    if (LEAST_READABLE <= fitting && fitting < 1) zoom(canvas, fitting);
    canvas.scrollTo(0, 0);
    if (!isInView(canvas)) goToCurrent(canvas);
  }
}

const TOOLS = {
  in: (canvas, graph) => zoom(canvas, scaleOf(graph) * STEP),
  out: (canvas, graph) => zoom(canvas, Math.max(0.01, scaleOf(graph) / STEP)),
  fit: (canvas, { width, height }) =>
    zoom(canvas, Math.min(1, canvas.clientWidth / width.baseVal.value, canvas.clientHeight / height.baseVal.value)),
  current(canvas, graph) {
    if (graph && scaleOf(graph) < LEAST_READABLE) zoom(canvas, 1);
    goToCurrent(canvas);
    touched.delete(canvas);
  },
};

addEventListener("click", ({ target }) => {
  if (!target.dataset?.zoom) return;
  const canvas = target.closest(".drawing").querySelector(".canvas");
  touched.add(canvas);
  TOOLS[target.dataset.zoom](canvas, canvas.querySelector(".graph"));
});
for (const kind of ["wheel", "pointerdown", "keydown"]) {
  addEventListener(kind, ({ target }) => target.closest?.(".canvas") && touched.add(target.closest(".canvas")), { passive: true });
}
addEventListener("pointermove", ({ target, buttons, pointerType, movementX, movementY }) => {
  if (buttons === 1 && pointerType === "mouse") target.closest?.(".dotted")?.scrollBy(-movementX, -movementY);
});

"use strict";
const sliderData = JSON.parse(document.getElementById("slider-data").textContent);
const slider = document.getElementById("delta");
const maxDelta = Math.max(...sliderData.deltas);
const DELTA_RATIO = 256; // The slider is logarithmic, from maxDelta / DELTA_RATIO to maxDelta.

function appendElement(parent, tag, attributes = {}, text = "") {
  const isSvg = tag === "svg" || parent instanceof SVGElement;
  const element = isSvg
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

// Appends a line chart of `points`. Returns a function that moves its marker to an index.
function appendChart(parent, points, caption) {
  const figure = appendElement(parent, "figure");
  const svg = appendElement(figure, "svg", { viewBox: "0 0 200 150", role: "img", "aria-label": caption });
  appendElement(figure, "figcaption", {}, caption);
  const createScale = (axis, from, to) => {
    const values = points.map((point) => point[axis]);
    const min = Math.min(...values);
    return (value) => from + ((to - from) * (value - min)) / (Math.max(...values) - min || 1);
  };
  const scaleX = createScale(0, 12, 188);
  const scaleY = createScale(1, 138, 12);
  const path = points.map(([x, y]) => `${scaleX(x)},${scaleY(y)}`).join(" ");
  appendElement(svg, "polyline", { points: path, fill: "none", stroke: "#505a6b", "stroke-width": 1.5 });
  const marker = appendElement(svg, "circle", { r: 5, class: "osf-point" });
  return (index) => {
    marker.setAttribute("cx", scaleX(points[index][0]));
    marker.setAttribute("cy", scaleY(points[index][1]));
  };
}

// Appends an image of the first of `frames`. Returns a function that shows the frame at an index.
function appendFrame(parent, frames, caption, className) {
  const figure = appendElement(parent, "figure");
  const image = appendElement(figure, "img", { src: frames[0], alt: caption, class: className });
  appendElement(figure, "figcaption", {}, caption);
  return (index) => { image.src = frames[index]; };
}

// Appends one agent's card. Returns a function that updates it for a value of δ.
function appendCase({ agent, action, gaps, stopReason, frames, states, features }, agentIndex) {
  const card = appendElement(document.getElementById("cases"), "article", { class: `card agent-${agentIndex}` });
  appendElement(card, "h3", {}, agent);
  const paragraph = appendElement(card, "p", { class: "hold" });
  const figures = appendElement(card, "div", { class: "pair" });
  const stepSetters = [];
  if (frames) {
    appendFrame(figures, frames, "query state", "query-frame");
    stepSetters.push(appendFrame(figures, frames, "OSF state", "osf-frame"));
  } else {
    const [xName, yName] = features || ["feature 1", "feature 2"];
    const statePoints = states.map((state) => [state[0], state[1] ?? 0]);
    const gapPoints = [0, ...gaps].map((gap, step) => [step, gap]);
    stepSetters.push(appendChart(figures, statePoints, `OSF state: ${yName} against ${xName}`));
    stepSetters.push(appendChart(figures, gapPoints, "importance gap against steps held"));
  }
  return (delta) => {
    const index = gaps.findIndex((gap) => gap > delta);
    const holdSteps = index < 0 ? gaps.length : index;
    const reason = index < 0 ? `stop reason: ${stopReason}` : `the next gap is ${gaps[index].toPrecision(3)}`;
    const state = states ? ` State: ${states[holdSteps].map((x) => x.toPrecision(3)).join(", ")}.` : "";
    paragraph.textContent = `Holds ${action} for ${holdSteps} steps (${reason}).${state}`;
    stepSetters.forEach((setStep) => setStep(holdSteps));
  };
}

const caseUpdaters = sliderData.cases.map(appendCase);

function updateCases() {
  const delta = maxDelta * DELTA_RATIO ** (slider.value / slider.max - 1);
  document.getElementById("delta-value").textContent = delta.toPrecision(3);
  caseUpdaters.forEach((updateCase) => updateCase(delta));
}
slider.value = slider.max * (1 + Math.log(sliderData.deltas[0] / maxDelta) / Math.log(DELTA_RATIO));
slider.addEventListener("input", updateCases);
updateCases();

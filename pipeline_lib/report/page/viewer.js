"use strict";
// Names and labels are the user's text: they only ever go into text nodes and attributes.
const byId = (id) => document.getElementById(id);
const takes = JSON.parse(byId("takes").textContent);
const slider = byId("time");
let take;
let timer = null;

function make(tag, attributes, ...children) {
  const isShape = ["circle", "line", "text"].includes(tag);
  const element = document.createElementNS(isShape ? byId("rig").namespaceURI : document.body.namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function bestExo(at) {
  const ranked = take.cameras.filter((camera) => !camera.isEgo && camera.ranks[at] !== null);
  return ranked.sort((a, b) => a.ranks[at] - b.ranks[at])[0];
}

function showViews(at) {
  const cards = take.cameras.map((camera) => {
    const frame = camera.frames[at];
    const picture = frame ? make("img", { src: frame, alt: camera.name }) : make("div", { class: "blank" }, "no video");
    const rank = make("span", { class: "rank" }, camera.ranks[at] === null ? "no rank" : `rank ${camera.ranks[at]}`);
    const caption = make("figcaption", {}, rank, camera.name, make("small", {}, camera.reasons[at]));
    return make("figure", { class: camera === bestExo(at) ? "best" : "" }, picture, caption);
  });
  byId("views").replaceChildren(...cards);
}

function showRig(at) {
  const all = [...take.cameras.flatMap((camera) => camera.places ?? []), ...(take.focus ?? [])].filter(Boolean);
  const [xs, ys] = [0, 1].map((axis) => all.map((point) => point[axis]));
  const [middleX, middleY] = [xs, ys].map((values) => (Math.min(...values) + Math.max(...values)) / 2);
  const metres = Math.max(0.5, ...[xs, ys].map((values) => Math.max(...values) - Math.min(...values)));
  const onPage = ([x, y]) => [((x - middleX) / metres) * 180, ((middleY - y) / metres) * 180];
  const shapes = [];
  for (const camera of take.cameras.filter((each) => each.places?.[at] && each.headings[at])) {
    const [x, y] = onPage(camera.places[at]);
    const [dx, dy] = camera.headings[at];
    const reach = 22 / Math.max(0.05, Math.hypot(dx, dy));
    const colour = camera.isEgo ? "#0b62a4" : camera === bestExo(at) ? "#009e73" : "#586474";
    shapes.push(
      make("line", { x1: x, y1: y, x2: x + dx * reach, y2: y - dy * reach, stroke: colour, "stroke-width": 2 }),
      make("circle", { cx: x, cy: y, r: 5, fill: colour }),
      make("text", { x, y: y + (dy > 0 ? 15 : -9), fill: colour }, camera.name.slice(0, 14)),
    );
  }
  if (take.focus?.[at]) {
    const [cx, cy] = onPage(take.focus[at]);
    shapes.push(make("circle", { cx, cy, r: 3.5, fill: "#d55e00" }));
  }
  byId("rig").replaceChildren(...shapes);
  byId("rig").style.display = all.length ? "" : "none";
  byId("rig-caption").textContent = all.length
    ? `From above, ${metres.toFixed(1)} m across. Green is the best exo view, and orange where the hands are taken to be.`
    : "This take has no camera poses.";
}

function showLanes() {
  const labels = [...new Set(take.lanes.flatMap((lane) => lane.spans.map((span) => span[2])))];
  const hue = (label) => `--hue: ${(labels.indexOf(label) * 137.5) % 360}`;
  const share = (seconds) => `${(100 * seconds) / take.length}%`;
  const lanes = take.lanes.map((lane) => {
    const ends = []; // of each row's last span: one that overlaps it goes into another row
    const spans = lane.spans.map(([start, end, label]) => {
      const free = ends.findIndex((taken) => taken <= start + 1e-6);
      const row = free < 0 ? ends.length : free;
      ends[row] = end;
      const style = `left: ${share(start)}; width: ${share(end - start)}; --row: ${row}; ${hue(label)}`;
      return make("span", { style, title: `${label}: ${start.toFixed(1)} to ${end.toFixed(1)} s` }, label);
    });
    const track = make("div", { class: "track", style: `--rows: ${ends.length}` }, ...spans);
    return make("div", { class: "lane" }, make("span", { title: lane.name }, lane.name), track);
  });
  const legend = make("p", { class: "legend" }, ...labels.map((label) => make("span", { style: hue(label) }, label)));
  byId("lanes").replaceChildren(...lanes, legend);
}

function showMoment() {
  const at = Number(slider.value);
  byId("clock").textContent = `${take.seconds[at]} s`;
  byId("lanes").style.setProperty("--now", `${(100 * (take.seconds[at] + 0.5)) / take.length}%`);
  showViews(at);
  showRig(at);
}

function showTake() {
  take = takes[byId("choice").selectedIndex];
  slider.max = take.seconds.length - 1;
  slider.value = 0;
  byId("facts").textContent = take.facts;
  showLanes();
  showMoment();
}

function advance() {
  slider.value = (Number(slider.value) + 1) % take.seconds.length;
  showMoment();
}

byId("choice").append(...takes.map((each) => make("option", {}, each.name)));
byId("choice").addEventListener("change", showTake);
slider.addEventListener("input", showMoment);
byId("play").addEventListener("click", () => {
  clearInterval(timer);
  timer = timer ? null : setInterval(advance, 300);
  byId("play").textContent = timer ? "Pause" : "Play";
});
showTake();

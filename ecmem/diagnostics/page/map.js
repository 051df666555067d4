function draw(parent, tag, attributes) {
  const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  return parent.appendChild(shape);
}

function setUp(map) {
  const { points, ids, trajectories, columns } = JSON.parse(map.querySelector("script").text);
  const [svg, select, table] = ["svg", "select", "table"].map((tag) => map.querySelector(tag));
  const places = points.map(([x, y]) => [1000 * x, 1000 * y]);
  const extent = (axis) => places.reduce((most, place) => Math.max(most, place[axis]), 500);
  svg.setAttribute("viewBox", `-25 -25 ${extent(0) + 50} ${extent(1) + 50}`);
  const layer = draw(svg, "g", { class: "dots" });
  const dots = places.map(([cx, cy]) => draw(layer, "circle", { cx, cy, r: 5 }));
  const lit = draw(svg, "g", { class: "lit" });
  let pointed = ids.length - 1;

  function colour() {
    const values = columns[select.selectedIndex][1];
    const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((a, b) => pick(a, b)));
    values.forEach((value, row) => {
      const share = (value - low) / (high - low || 1);
      dots[row].setAttribute("fill", PALETTE[Math.round(share * (PALETTE.length - 1))]);
    });
    map.querySelectorAll(".ends span").forEach((end, side) => (end.textContent = [low, high][side]));
    show(pointed);
  }

  function show(row) {
    pointed = row;
    const members = [...ids.keys()].filter((other) => trajectories[other] === trajectories[row]);
    lit.replaceChildren();
    draw(lit, "polyline", { class: "trail", points: members.map((at) => places[at]).join(" ") });
    for (const at of members) lit.appendChild(dots[at].cloneNode()).setAttribute("r", 7);
    const [x, y] = places[row];
    draw(lit, "ellipse", { class: "ring", cx: x, cy: y, rx: 13, ry: 13 });
    table.replaceChildren();
    for (const [name, values] of [["step", ids], ["trajectory", trajectories], ...columns]) {
      const line = table.insertRow();
      line.appendChild(document.createElement("th")).textContent = name;
      line.insertCell().textContent = values[row];
    }
  }

  svg.addEventListener("pointermove", (event) => {
    const inverse = svg.getScreenCTM().inverse();
    const { x, y } = new DOMPoint(event.clientX, event.clientY).matrixTransform(inverse);
    const gaps = places.map((place) => Math.hypot(place[0] - x, place[1] - y));
    svg.classList.add("pointed");
    show(gaps.reduce((best, gap, row) => (gap < gaps[best] ? row : best), 0));
  });
  svg.addEventListener("pointerleave", () => svg.classList.remove("pointed"));
  svg.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (move) show((pointed + move + ids.length) % ids.length);
  });
  for (const [name] of columns) select.add(new Option(name));
  select.addEventListener("change", colour);
  colour();
}

document.querySelectorAll(".map").forEach(setUp);

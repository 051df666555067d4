const NO_VALUE = 255;
const PLAY_MILLISECONDS = 70;
const GLIDE_MILLISECONDS = 400;

const unpack = (text, Kind) => new Kind(Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer);
const unpackColumn = (each) => ({ ...each, values: unpack(each.values, Float32Array), shades: unpack(each.shades, Uint8Array) });
const themed = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

const channelsOf = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

function pixelOf(hex, alpha) {
  const [red, green, blue] = channelsOf(hex);
  return ((alpha << 24) | (blue << 16) | (green << 8) | red) >>> 0;
}

// A palette's darkest colours would be lost on a dark page.
function lightened(hex, share) {
  return "#" + channelsOf(hex).map((level) => Math.round(level + share * (255 - level)).toString(16).padStart(2, "0")).join("");
}

function shown(value) {
  if (Number.isNaN(value)) return "none";
  return Number.isInteger(value) ? String(value) : String(Number(value.toPrecision(5)));
}

function fillTable(table, rows) {
  table.replaceChildren();
  for (const [name, ...cells] of rows) {
    const line = table.insertRow();
    line.appendChild(document.createElement("th")).textContent = name;
    for (const cell of cells) line.insertCell().textContent = cell;
  }
}

class Explorer {
  constructor(root) {
    this.find = (selector) => root.querySelector(selector);
    const data = JSON.parse(this.find("script").text);
    this.ids = unpack(data.ids, Float64Array);
    this.frames = data.frames;
    this.columns = this.finalColumns = data.columns.map(unpackColumn);
    this.layouts = data.layouts.map((each) => ({
      ...each,
      columns: each.columns.map(unpackColumn),
      points: unpack(each.points, Float32Array),
      neighbours: unpack(each.neighbours, Int32Array),
    }));
    this.owners = this.columns.find((each) => each.name === "trajectory").values;
    this.trajectories = Map.groupBy(this.ids.keys(), (row) => this.owners[row]);
    // Drawn in a fixed shuffle, or the newest steps would cover the rest.
    this.order = Uint32Array.from(this.ids.keys()).sort((one, other) => ((one * 7919) % 1009) - ((other * 7919) % 1009));
    this.plane = new Plane(this.find("canvas"), this.layouts.map((each) => each.points));
    this.rows = new Map([...this.ids].map((id, row) => [id, row]));
    const rowAt = (moment) => this.rows.get(this.timeline.ids[moment]);
    this.timeline = new Timeline(this.find(".timeline"), data.timeline, (nearest) => this.goTo(nearest.map(rowAt).find((row) => row >= 0)));
    Object.assign(this, { row: -1, region: null, lasso: null, player: null });

    this.setUpTools(data.color);
    this.setUpPointer();
    this.find("canvas").addEventListener("keydown", (event) => this.onKey(event));
    new ResizeObserver(() => (this.plane.resize(), this.draw())).observe(this.find("canvas"));
    document.addEventListener("themechange", () => this.recolour());
    window.addEventListener("pageshow", () => this.slideTo(this.layoutIndex));
    this.slideTo(this.layouts.length - 1);
  }

  setUpTools(firstColour) {
    const [select, slider] = [this.find(".colour"), this.find(".training input")];
    for (const { title, name } of this.columns) select.add(new Option(title, name, false, name === firstColour));
    select.addEventListener("change", () => this.recolour());
    this.find(".training").hidden = this.layouts.length < 2;
    slider.max = this.layouts.length - 1;
    slider.addEventListener("input", () => this.slideTo(slider.valueAsNumber));
    this.find(".reset").addEventListener("click", () => (this.plane.showAll(), this.requestDraw()));
    this.find(".clear").addEventListener("click", () => this.takeRegion([]));
    this.find(".copy").addEventListener("click", () => navigator.clipboard.writeText(this.find(".region textarea").value));
    this.find(".play").addEventListener("click", () => this.togglePlay());
  }

  setUpPointer() {
    const { plane } = this;
    let drag = null;
    plane.canvas.addEventListener("pointerdown", (event) => {
      plane.canvas.setPointerCapture(event.pointerId);
      drag = { last: plane.placeOfEvent(event), travelled: 0 };
      this.lasso = event.shiftKey || this.find(".lassoing").checked ? [drag.last] : null;
    });
    plane.canvas.addEventListener("pointermove", (event) => {
      if (!drag) return;
      const place = plane.placeOfEvent(event);
      const move = [place[0] - drag.last[0], place[1] - drag.last[1]];
      drag = { last: place, travelled: drag.travelled + Math.hypot(...move) };
      if (this.lasso) this.lasso.push(place);
      else plane.pan(...move);
      this.requestDraw();
    });
    plane.canvas.addEventListener("pointerup", () => {
      if (!drag) return;
      if (drag.travelled < 5) this.pickAmong(plane.nearestTo(drag.last));
      else if (this.lasso) this.takeRegion(plane.rowsInside(this.lasso));
      [drag, this.lasso] = [null, null];
      this.requestDraw();
    });
    const zoom = (event) => {
      event.preventDefault();
      plane.zoom(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), plane.placeOfEvent(event));
      this.requestDraw();
    };
    plane.canvas.addEventListener("wheel", zoom, { passive: false });
  }

  onKey(event) {
    const { plane } = this;
    const [across, down] = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] }[event.key] ?? [];
    const corners = [[0, 0], [plane.width, 0], [plane.width, plane.height], [0, plane.height]];
    const action = {
      " ": () => this.togglePlay(),
      "+": () => plane.zoom(1.4),
      "=": () => plane.zoom(1.4),
      "-": () => plane.zoom(1 / 1.4),
      0: () => plane.showAll(),
      "[": () => this.slideTo(this.layoutIndex - 1),
      "]": () => this.slideTo(this.layoutIndex + 1),
      n: () => this.goTo(this.neighbours()[0] ?? this.row),
      a: () => this.takeRegion(plane.rowsInside(corners)),
      escape: () => (this.pick(-1), this.takeRegion([])),
    }[event.key.toLowerCase()];
    if (event.ctrlKey || event.metaKey || event.altKey || (across === undefined && !action)) return;
    event.preventDefault();
    if (this.player && !action && !event.shiftKey) this.togglePlay();
    if (action) action();
    else if (event.shiftKey) plane.pan((-across * plane.width) / 8, (-down * plane.height) / 8);
    else if (this.row < 0) this.goTo(this.ids.length - 1);
    else if (across) this.goTo(this.along(across) ?? this.row);
    else {
      const numbers = [...this.trajectories.keys()];
      this.goTo(this.trajectories.get(numbers[numbers.indexOf(this.owners[this.row]) + down])?.[0] ?? this.row);
    }
    this.requestDraw();
  }

  members() {
    return this.trajectories.get(this.owners[this.row]) ?? [];
  }

  along(steps) {
    return this.members()[this.members().indexOf(this.row) + steps];
  }

  neighbours() {
    const { neighbours } = this.layouts[this.layoutIndex];
    const each = neighbours.length / this.ids.length;
    return this.row < 0 ? [] : [...neighbours.subarray(each * this.row, each * (this.row + 1))];
  }

  goTo(row) {
    if (row >= 0) this.plane.bringIntoView(row);
    this.pick(row);
  }

  // Each further click on the same place takes the next of the steps that lie there.
  pickAmong(rows) {
    this.pick(rows[(rows.indexOf(this.row) + 1) % rows.length] ?? -1);
    if (rows.length > 1) this.find(".several").textContent = `${rows.length} steps lie here. Click again for the next.`;
  }

  buttonTo(row, label) {
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: label });
    button.addEventListener("click", () => (this.goTo(row), this.plane.canvas.focus()));
    return button;
  }

  pick(row) {
    this.row = row;
    this.find(".several").textContent = "";
    this.find(".step").hidden = row < 0;
    this.find(".hint").hidden = row >= 0 || Boolean(this.region);
    this.timeline.show(this.timeline.ids.indexOf(this.ids[row]));
    this.requestDraw();
    if (row < 0) return;
    this.find(".step h3").textContent = `Step ${this.ids[row]}`;
    fillTable(this.find(".step table"), this.columns.map(({ name, values }) => [name, shown(values[row])]));
    const picture = this.find(".step img");
    picture.hidden = !(row in this.frames);
    if (row in this.frames) picture.src = this.frames[row];
    this.find(".frameless").hidden = row in this.frames;
    this.find(".neighbours").replaceChildren(...this.neighbours().map((other) => this.buttonTo(other, this.ids[other])));
    const [absent, skipped] = [this.timeline.members.length - this.members().length, this.timeline.skipped()];
    this.find(".skipped").textContent =
      (absent ? `${absent} of its steps are not on the map, and are played below it alone. ` : "") +
      (skipped ? `${skipped} of its steps are not on this page, and are skipped.` : "");
  }

  playTo(moment) {
    const row = this.rows.get(this.timeline.ids[moment]);
    if (row === undefined) this.timeline.show(moment);
    else this.goTo(row);
  }

  togglePlay() {
    const starting = !this.player && this.row >= 0;
    clearInterval(this.player);
    this.player = null;
    this.find(".play").textContent = starting ? "Pause" : "Play its trajectory";
    if (!starting) return;
    const { timeline } = this;
    const isOver = () => this.row < 0 || timeline.next() === undefined;
    if (isOver()) this.playTo(timeline.members[0]);
    this.player = setInterval(() => (isOver() ? this.togglePlay() : this.playTo(timeline.next())), PLAY_MILLISECONDS);
  }

  takeRegion(rows) {
    this.region = rows.length ? rows : null;
    this.find(".region").hidden = !this.region;
    this.find(".hint").hidden = this.row >= 0 || Boolean(this.region);
    const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
    const summary = ({ name, values }) => {
      const own = rows.map((row) => values[row]).filter(Number.isFinite);
      const middle = mean(own);
      const deviation = Math.sqrt(mean(own.map((value) => (value - middle) ** 2)));
      return [name, ...[middle, deviation, mean(values.filter(Number.isFinite))].map((x) => shown(Number(x.toPrecision(3))))];
    };
    const trajectories = new Set(rows.map((row) => this.owners[row])).size;
    this.find(".region h3").textContent = `${rows.length} steps of ${trajectories} trajectories`;
    const summarised = this.columns.filter(({ name }) => name !== "trajectory").slice(0, 12);
    fillTable(this.find(".region table"), [["", "mean", "std", "all steps"], ...summarised.map(summary)]);
    this.find(".region textarea").value = rows.map((row) => this.ids[row]).join(", ");
    this.recolour();
  }

  slideTo(index) {
    this.layoutIndex = Math.min(Math.max(index, 0), this.layouts.length - 1);
    const { step, points, quality, columns } = this.layouts[this.layoutIndex];
    this.columns = this.finalColumns.map((last) => columns.find(({ name }) => name === last.name) ?? last);
    this.find(".earlier").hidden = this.layoutIndex === this.layouts.length - 1;
    this.find(".training input").value = this.layoutIndex;
    this.find(".training output").textContent = `step ${step?.toLocaleString("en")}`;
    this.find(".quality").textContent =
      `Trustworthiness ${quality.trustworthiness ?? "unknown"}; neighbours predict the return with R² ${quality.return_r2 ?? "unknown"}.`;
    const [from, began] = [this.plane.points.slice(), performance.now()];
    const instant = matchMedia("(prefers-reduced-motion)").matches;
    const glide = () => {
      if (points !== this.layouts[this.layoutIndex].points) return;
      const share = instant ? 1 : Math.min((performance.now() - began) / GLIDE_MILLISECONDS, 1);
      for (let at = 0; at < points.length; at++) this.plane.points[at] = from[at] + share * (points[at] - from[at]);
      this.requestDraw();
      if (share < 1) requestAnimationFrame(glide);
    };
    glide();
    this.pick(this.row);
    this.takeRegion(this.region ?? []);
  }

  recolour() {
    const { shades, ticks, values, legend, palette: onWhite } = this.columns[this.find(".colour").selectedIndex];
    const palette = onWhite.map((hex) => lightened(hex, Number(themed("--lighten"))));
    this.find(".legend p").textContent = legend;
    const known = [...values.keys()].filter((row) => Number.isFinite(values[row]));
    this.find(".unknown").hidden = known.length === values.length;
    this.find(".unknown span").textContent = values.length - known.length;
    const largest = known.sort((one, other) => Math.abs(values[other]) - Math.abs(values[one])).slice(0, 6);
    this.find(".largest").replaceChildren(...largest.map((row) => this.buttonTo(row, shown(values[row]))));
    const pixels = (alpha) => Object.assign(palette.map((hex) => pixelOf(hex, alpha)), { [NO_VALUE]: pixelOf(themed("--none"), alpha) });
    const [full, usual] = [pixels(255), pixels(this.region ? 45 : 255)];
    this.colours = Uint32Array.from(shades, (shade) => usual[shade]);
    for (const row of this.region ?? []) this.colours[row] = full[shades[row]];
    this.find(".scale").style.background = `linear-gradient(to right, ${palette.join(", ")})`;
    this.find(".ticks").replaceChildren(
      ...ticks.map(([place, label]) => Object.assign(document.createElement("span"), { textContent: label, style: `left: ${100 * place}%` })),
    );
    this.requestDraw();
  }

  requestDraw() {
    this.drawing ||= requestAnimationFrame(() => this.draw());
  }

  draw() {
    const { plane, row } = this;
    const [ink, mark] = [themed("--ink"), themed("--mark")];
    this.drawing = 0;
    plane.paint(this.colours, this.order);
    if (this.lasso) plane.line([...this.lasso, this.lasso[0]], mark, 1.5);
    if (row < 0) return;
    const [places, at] = [this.members().map((each) => plane.placeOf(each)), this.members().indexOf(row)];
    plane.line(places, ink, 1, 0.3);
    const nearby = places.slice(Math.max(at - 8, 0), at + 9);
    plane.line(nearby, ink, 1.5);
    nearby.slice(1).forEach((place, index) => plane.arrow(nearby[index], place, ink));
    for (const other of this.neighbours()) plane.ring(other, 5, mark, 1.5);
    plane.ring(row, 9, mark, 3);
  }
}

function setTheme(dark) {
  document.documentElement.classList.toggle("dark", dark);
  document.dispatchEvent(new Event("themechange"));
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
setTheme(prefersDark.matches);
prefersDark.addEventListener("change", () => setTheme(prefersDark.matches));
document.querySelector("#theme").addEventListener("click", () => setTheme(!document.documentElement.classList.contains("dark")));
const explorers = [...document.querySelectorAll(".explorer")].map((root) => new Explorer(root));

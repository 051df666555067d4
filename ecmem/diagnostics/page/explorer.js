// The explorer of one map: it ties the canvas, the timeline, the step's panel and the finder to one
// picked step, which is all that any of them shows. steps.js says what a step and a row are.
const NO_VALUE = 255;
const PLAY_MILLISECONDS = 70;
const GLIDE_MILLISECONDS = 400;
const MAX_CLICK_PIXELS = 5; // a pointer that moves further is dragging
const ZOOM_FACTOR = 1.4;
const SUMMARISED_FIELDS = 8; // of a group, for a region
const GROUP_TITLES = { action: "Action", inputs: "Inputs", figures: "The memory's figures", other: "Also stored" };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;

const channelsOf = (hex) => [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16));

function pixelOf(hex, alpha) {
  const [red, green, blue] = channelsOf(hex);
  return ((alpha << 24) | (blue << 16) | (green << 8) | red) >>> 0;
}

// A palette's darkest colours would be lost on a dark page.
function lightened(hex, share) {
  const levels = channelsOf(hex).map((level) => Math.round(level + share * (255 - level)));
  return "#" + levels.map((level) => level.toString(16).padStart(2, "0")).join("");
}

// A field's mean and deviation over some `values`, and its mean over `all`; for labels, the commonest.
function summaryOf(field, values, all) {
  const known = values.filter(Number.isFinite);
  if (field.labels.length && known.length) {
    const groups = [...Map.groupBy(known, (value) => value).values()];
    const [commonest] = groups.reduce((one, other) => (other.length > one.length ? other : one));
    const shareIn = (some) => `${Math.round(100 * mean(some.map((value) => Number(value === commonest))))}%`;
    return [`${field.title} ${field.labels[commonest]}`, shareIn(values), "", shareIn(all)];
  }
  const middle = mean(known);
  const deviation = Math.sqrt(mean(known.map((value) => (value - middle) ** 2)));
  const overall = mean(all.filter(Number.isFinite));
  const written = (value) => (field.form === "date" ? inWords(field, value).slice(0, 10) : rounded(value, 3));
  return [field.title, written(middle), rounded(deviation, 3), written(overall)];
}

class Explorer {
  constructor(root) {
    this.find = (selector) => root.querySelector(selector);
    const data = JSON.parse(this.find("script").text);
    this.steps = new Steps(data);
    this.layouts = data.layouts.map((each) => {
      const points = Float32Array.from(unpack(each.points));
      return { ...each, points, stacks: stacksOf(points), fields: each.fields.map(unpackField), neighbours: unpack(each.neighbours) };
    });
    this.step = -1; // the one that is picked
    this.region = null; // the rows that are selected
    this.lasso = null; // the places that it has passed, while it is drawn
    this.player = null; // the timer of a playback

    const goTo = (step) => {
      this.pause();
      this.goTo(step);
      this.plane.canvas.focus({ preventScroll: true });
    };
    this.plane = new Plane(this.find("canvas"), this.layouts.map((each) => each.points));
    this.timeline = new Timeline(this.find(".timeline"), this.steps, goTo);
    this.panel = new StepPanel(this.find(".step"), this.steps, data, goTo);
    this.finder = new Finder(this.find(".finder"), this.steps, data.ranked, goTo);
    this.setUpTools(data.color);
    this.setUpPointer();
    this.find("canvas").addEventListener("keydown", (event) => this.onKey(event));
    const resizing = new ResizeObserver(() => {
      this.plane.resize();
      this.draw();
    });
    resizing.observe(this.find("canvas"));
    document.addEventListener("themechange", () => this.recolour());
    window.addEventListener("pageshow", () => this.slideTo(this.layoutIndex));
    this.slideTo(this.layouts.length - 1);
  }

  setUpTools(firstColour) {
    const select = this.find(".colour");
    const slider = this.find(".training input");
    for (const [group, label] of Object.entries(GROUP_TITLES)) {
      const options = this.steps.group(group).map(({ name, title }) => new Option(title, name, false, name === firstColour));
      if (options.length) select.appendChild(element("optgroup", "", { label })).append(...options);
    }
    select.addEventListener("change", () => {
      this.recolour();
      this.finder.followColour();
    });
    this.find(".training").hidden = this.layouts.length < 2;
    slider.max = this.layouts.length - 1;
    slider.addEventListener("input", () => this.slideTo(slider.valueAsNumber));
    for (const [selector, key] of Object.entries({ ".zoom-in": "+", ".zoom-out": "-", ".reset": "0" })) {
      this.find(selector).addEventListener("click", () => {
        this.actionOf(key)();
        this.requestDraw();
      });
    }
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
      if (drag.travelled < MAX_CLICK_PIXELS) this.pickAmong(plane.nearestTo(drag.last));
      else if (this.lasso) this.takeRegion(plane.rowsInside(this.lasso));
      drag = null;
      this.lasso = null;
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
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const action = this.actionOf(event.key.toLowerCase());
    const arrow = ARROWS[event.key];
    if (!action && !arrow) return;
    event.preventDefault();
    if (action) action();
    else if (event.shiftKey) this.panBy(...arrow);
    else this.moveBy(...arrow);
    this.requestDraw();
  }

  actionOf(key) {
    const { plane } = this;
    const corners = [[0, 0], [plane.width, 0], [plane.width, plane.height], [0, plane.height]];
    const actions = {
      " ": () => this.togglePlay(),
      "+": () => plane.zoom(ZOOM_FACTOR),
      "=": () => plane.zoom(ZOOM_FACTOR),
      "-": () => plane.zoom(1 / ZOOM_FACTOR),
      0: () => plane.showAll(),
      "[": () => this.slideTo(this.layoutIndex - 1),
      "]": () => this.slideTo(this.layoutIndex + 1),
      n: () => this.goTo(this.neighbours()?.[0] ?? this.step),
      a: () => this.takeRegion(plane.rowsInside(corners)),
      escape: () => {
        this.pause();
        this.pick(-1);
        this.takeRegion([]);
      },
    };
    return actions[key];
  }

  panBy(across, down) {
    this.plane.pan((-across * this.plane.width) / 8, (-down * this.plane.height) / 8);
  }

  // Across is along a trajectory, and down is to the start of the next one.
  moveBy(across, down) {
    const { steps, step } = this;
    this.pause();
    if (step < 0) {
      this.goTo(steps.drawn.at(-1));
    } else if (across) {
      this.goTo(steps.along(step, across) ?? step);
    } else {
      const next = steps.trajectories[steps.trajectoryOf(step).place + down];
      this.goTo(next?.members[0] ?? step);
    }
  }

  // The picked step's row, if it is on the map.
  row() {
    return this.steps.rows.get(this.step);
  }

  // The steps that are nearest to the picked one, or null if it is not on the map.
  neighbours() {
    const row = this.row();
    if (row === undefined) return null;
    const { neighbours } = this.layouts[this.layoutIndex];
    const each = neighbours.length / this.steps.drawn.length;
    return [...neighbours.subarray(each * row, each * (row + 1))].map((other) => this.steps.drawn[other]);
  }

  // The fields that differ at the slider's snapshot. Their values are by row.
  earlierFields() {
    return this.layoutIndex < this.layouts.length - 1 ? this.layouts[this.layoutIndex].fields : [];
  }

  goTo(step) {
    this.pick(step);
    if (this.row() !== undefined) this.plane.bringIntoView(this.row());
  }

  // Each further click on the same place takes the next of the steps that lie there.
  pickAmong(rows) {
    const place = (rows.indexOf(this.row()) + 1) % rows.length;
    this.pause();
    this.pick(this.steps.drawn[rows[place]] ?? -1);
    if (rows.length > 1) this.find(".several").textContent = `${counted(rows.length)} steps lie here. Click again for the next.`;
  }

  pick(step) {
    this.step = step;
    const row = this.row();
    const when = `at training step ${this.layouts[this.layoutIndex].step?.toLocaleString("en")}`;
    const earlier = row === undefined ? [] : this.earlierFields();
    this.find(".several").textContent = "";
    this.find(".hint").hidden = step >= 0 || Boolean(this.region);
    this.timeline.show(step);
    this.panel.show(step, this.neighbours(), earlier.map(({ title, values }) => [`${title} ${when}`, rounded(values[row])]));
    this.requestDraw();
  }

  togglePlay() {
    if (this.player) this.pause();
    else if (this.step >= 0) this.play();
  }

  play() {
    const next = () => this.steps.along(this.step, 1);
    if (next() === undefined) this.goTo(this.steps.trajectoryOf(this.step).members[0]);
    const advance = () => {
      if (next() === undefined) this.pause();
      else this.goTo(next());
    };
    this.player = setInterval(advance, PLAY_MILLISECONDS);
    this.find(".play").textContent = "Pause";
  }

  pause() {
    clearInterval(this.player);
    this.player = null;
    this.find(".play").textContent = "Play";
  }

  // A field's value in each row, at the slider's snapshot.
  valuesOnMap({ name, values }) {
    const earlier = this.earlierFields().find((field) => field.name === name);
    return Array.from(this.steps.drawn, (step, row) => (earlier ? earlier.values[row] : values[step]));
  }

  takeRegion(rows) {
    const { steps } = this;
    this.region = rows.length ? rows : null;
    this.find(".region").hidden = !this.region;
    this.find(".hint").hidden = this.step >= 0 || Boolean(this.region);
    this.recolour();
    if (!this.region) return;
    const taken = rows.map((row) => steps.drawn[row]);
    const trajectories = new Set(taken.map((step) => steps.owners[step])).size;
    this.find(".region h3").textContent = `${counted(rows.length)} steps of ${counted(trajectories)} trajectories`;
    const own = ["action", "inputs"].flatMap((group) => steps.group(group).slice(0, SUMMARISED_FIELDS));
    const figures = steps.group("figures").filter(({ name }) => name !== "trajectory");
    const lines = [...own, ...figures].map((field) => {
      const all = this.valuesOnMap(field);
      return summaryOf(field, rows.map((row) => all[row]), all);
    });
    fillTable(this.find(".region table"), [["", "mean", "std", "map"], ...lines]);
    this.find(".region textarea").value = taken.map((step) => steps.ids[step]).join(", ");
  }

  slideTo(index) {
    this.layoutIndex = Math.min(Math.max(index, 0), this.layouts.length - 1);
    const { step, points, stacks, quality } = this.layouts[this.layoutIndex];
    const stacked = stacks.reduce((sum, rows) => sum + rows.length, 0);
    this.find(".coinciding").hidden = !stacked;
    this.find(".coinciding span").textContent = counted(stacked);
    this.find(".earlier").hidden = this.layoutIndex === this.layouts.length - 1;
    this.find(".training input").value = this.layoutIndex;
    this.find(".training output").textContent = `step ${step?.toLocaleString("en")}`;
    this.find(".quality").textContent =
      `Trustworthiness ${quality.trustworthiness ?? "unknown"}; neighbours predict the return with R² ${quality.return_r2 ?? "unknown"}.`;
    this.plane.setStacks(stacks);
    this.glideTo(points);
    this.pick(this.step);
    this.takeRegion(this.region ?? []);
    this.finder.rank();
  }

  glideTo(points) {
    const from = this.plane.points.slice();
    const began = performance.now();
    const instant = matchMedia("(prefers-reduced-motion)").matches;
    const glide = () => {
      if (points !== this.layouts[this.layoutIndex].points) return;
      const share = instant ? 1 : Math.min((performance.now() - began) / GLIDE_MILLISECONDS, 1);
      for (let at = 0; at < points.length; at++) this.plane.points[at] = from[at] + share * (points[at] - from[at]);
      this.requestDraw();
      if (share < 1) requestAnimationFrame(glide);
    };
    glide();
  }

  recolour() {
    const field = this.steps.field(this.find(".colour").value);
    const earlier = this.earlierFields().find(({ name }) => name === field.name);
    const { shades, ticks, legend, palette: onWhite } = earlier ?? field;
    const palette = onWhite.map((hex) => lightened(hex, Number(themed("--lighten"))));
    const unknown = shades.filter((shade) => shade === NO_VALUE).length;
    this.finder.setColour(field, earlier?.values);
    this.find(".legend p").textContent = legend;
    this.find(".unknown").hidden = !unknown;
    this.find(".unknown span").textContent = counted(unknown);
    const pixelsByShade = (alpha) => {
      const pixels = palette.map((hex) => pixelOf(hex, alpha));
      pixels[NO_VALUE] = pixelOf(themed("--none"), alpha);
      return pixels;
    };
    const full = pixelsByShade(255);
    const usual = this.region ? pixelsByShade(45) : full;
    this.colours = Uint32Array.from(shades, (shade) => usual[shade]);
    for (const row of this.region ?? []) this.colours[row] = full[shades[row]];
    for (const rows of this.plane.stacks) rows.sort((one, other) => shades[one] - shades[other] || this.colours[one] - this.colours[other]);
    this.find(".scale").style.background = `linear-gradient(to right, ${palette.join(", ")})`;
    // Ticks are evenly spaced: from end to end on a scale, and in the middles of classes.
    this.find(".ticks").classList.toggle("to-the-ends", ticks[0]?.[0] === 0);
    this.find(".ticks").replaceChildren(...ticks.map(([, label]) => element("span", label, { title: label })));
    this.requestDraw();
  }

  requestDraw() {
    this.drawing ||= requestAnimationFrame(() => this.draw());
  }

  draw() {
    const { plane } = this;
    this.drawing = 0;
    plane.paint(this.colours);
    if (this.step >= 0) this.markPicked(themed("--ink"), themed("--mark"));
    plane.writeCounts(themed("--ink"), themed("--paper"));
    if (this.lasso) plane.line([...this.lasso, this.lasso[0]], themed("--mark"), 1.5);
  }

  // The picked step, its neighbours, and as much of its trajectory as is on the map.
  markPicked(ink, mark) {
    const { plane, steps, step } = this;
    const placesOf = (some) => some.filter((each) => steps.rows.has(each)).map((each) => plane.placeOf(steps.rows.get(each)));
    const { members } = steps.trajectoryOf(step);
    const at = members.indexOf(step);
    plane.line(placesOf(members), ink, 1, 0.3);
    const nearby = placesOf(members.slice(Math.max(at - 8, 0), at + 9));
    plane.line(nearby, ink, 1.5);
    nearby.slice(1).forEach((place, index) => plane.arrow(nearby[index], place, ink));
    if (this.row() === undefined) return;
    for (const other of this.neighbours()) plane.ring(steps.rows.get(other), 2, mark, 1.5);
    plane.ring(this.row(), 6, mark, 3);
  }
}

const explorers = [...document.querySelectorAll(".explorer")].map((root) => new Explorer(root));

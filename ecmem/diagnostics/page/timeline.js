// The picked step's trajectory along time: what was paid, credited and learnt, and as a table.
const PEAK_PIXELS = 4; // where bars are narrower, a click takes the tallest within this reach
const TABLE_STEPS = 50;
const TABLE_FIELDS = 8; // of the action, and of the inputs

class Timeline {
  constructor(root, steps, goTo) {
    this.find = (selector) => root.querySelector(selector);
    this.root = root;
    this.steps = steps;
    this.goTo = goTo;
    for (const part of root.querySelectorAll("figure [data-column]")) {
      if (!steps.field(part.dataset.column)) part.remove();
    }
    const figures = [...root.querySelectorAll("figure")];
    for (const figure of figures) figure.hidden = !figure.querySelector("svg [data-column]");
    this.panels = figures.filter((figure) => !figure.hidden);
    for (const svg of root.querySelectorAll("svg")) {
      svg.addEventListener("click", (event) => goTo(this.stepAt(svg, event.clientX)));
    }
  }

  // The steps from the first that the page holds to the last.
  span() {
    const { times } = this.steps;
    return times[this.members.at(-1)] - times[this.members[0]] + 1;
  }

  // The middle of a step's bar, from 0 at the left to 1 at the right.
  placeOf(step) {
    const { times } = this.steps;
    return (times[step] - times[this.members[0]] + 0.5) / this.span();
  }

  stepAt(svg, clientX) {
    const box = svg.getBoundingClientRect();
    const gap = (step) => Math.abs(box.left + this.placeOf(step) * box.width - clientX);
    const nearest = this.members.toSorted((one, other) => gap(one) - gap(other));
    const bars = svg.querySelector(".bars");
    if (!bars || box.width / this.span() >= PEAK_PIXELS) return nearest[0];
    const { values } = this.steps.field(bars.dataset.column);
    const inReach = nearest.filter((step) => gap(step) <= PEAK_PIXELS);
    return inReach.reduce((peak, step) => (Math.abs(values[step]) > Math.abs(values[peak]) ? step : peak), nearest[0]);
  }

  show(step) {
    const { steps } = this;
    this.root.hidden = step < 0;
    if (step < 0) return;
    const { members, length } = steps.trajectoryOf(step);
    if (this.members !== members) {
      this.members = members;
      for (const panel of this.panels) this.draw(panel);
    }
    const action = steps.lines(steps.group("action"), step).map((line) => line.join(" "));
    this.find("h3").textContent = steps.placeInWords(step);
    this.find(".taken").textContent = action.join(", ");
    this.find(".undrawn").hidden = steps.rows.has(step);
    this.find(".skipped").hidden = members.length === length;
    this.find(".skipped").textContent = `The page holds only ${counted(members.length)} of this trajectory's ${counted(length)} steps.`;
    for (const cursor of this.root.querySelectorAll(".cursor")) cursor.setAttribute("d", `M${this.placeOf(step)} 0V1`);
    for (const label of this.root.querySelectorAll("span[data-column]")) {
      label.querySelector("output").textContent = rounded(steps.field(label.dataset.column).values[step]);
    }
    this.showInTable(step);
  }

  draw(panel) {
    const shapes = [...panel.querySelectorAll("svg [data-column]")];
    const valueAt = (shape, step) => this.steps.field(shape.dataset.column).values[step];
    const known = (shape) => this.members.filter((step) => Number.isFinite(valueAt(shape, step)));
    const values = shapes.flatMap((shape) => known(shape).map((step) => valueAt(shape, step)));
    const low = values.reduce((one, other) => Math.min(one, other), 0);
    const high = values.reduce((one, other) => Math.max(one, other), 0);
    const height = (value) => (high > low ? 0.94 - (0.88 * (value - low)) / (high - low) : 0.5);
    const width = 0.8 / this.span();
    for (const shape of shapes) {
      const points = known(shape).map((step) => [this.placeOf(step), height(valueAt(shape, step))]);
      if (shape.matches(".bars")) {
        const raised = points.filter(([, y]) => y !== height(0));
        shape.setAttribute("d", raised.map(([x, y]) => `M${x - width / 2} ${height(0)}V${y}h${width}V${height(0)}z`).join(""));
      } else {
        shape.setAttribute("points", points.join(" "));
      }
    }
    panel.querySelector(".zero").setAttribute("d", `M0 ${height(0)}H1`);
    panel.querySelector(".range").textContent = `from ${rounded(low, 3)} to ${rounded(high, 3)}`;
  }

  showInTable(step) {
    const place = this.members.indexOf(step);
    const first = place - (place % TABLE_STEPS);
    const table = this.find("table");
    if (this.firstInTable !== this.members[first]) {
      this.firstInTable = this.members[first];
      this.fill(table, this.members.slice(first, first + TABLE_STEPS));
    }
    table.querySelector(".picked")?.classList.remove("picked");
    const line = table.tBodies[0].rows[place - first];
    line.classList.add("picked");
    const box = table.parentElement;
    const isInView = line.offsetTop >= box.scrollTop + line.offsetHeight && line.offsetTop + line.offsetHeight <= box.scrollTop + box.clientHeight;
    if (!isInView) box.scrollTop = line.offsetTop - box.clientHeight / 2;
  }

  fill(table, listed) {
    const { steps } = this;
    const action = steps.group("action").slice(0, TABLE_FIELDS);
    const inputs = steps.group("inputs").slice(0, TABLE_FIELDS);
    const earned = [steps.field("reward"), steps.field("credit")].filter(Boolean);
    const fields = [...action, ...earned, ...inputs];
    table.replaceChildren();
    const titles = fields.map(({ name, title }) => (name === "reward" ? "Paid" : title));
    table.createTHead().insertRow().append(...["Step", ...titles].map((title) => element("th", title)));
    const body = table.createTBody();
    for (const step of listed) {
      const line = body.insertRow();
      line.append(element("th", steps.times[step] + 1), ...steps.lines(fields, step).map(([, text]) => element("td", text)));
      line.addEventListener("click", () => this.goTo(step));
    }
  }
}

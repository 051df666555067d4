// One trajectory along time: what was paid, what was credited, and the values that were learnt.
// A moment is an index into its columns, which hold more steps than the map does.
class Timeline {
  constructor(root, { ids, ...columns }, onClick) {
    this.root = root;
    this.ids = unpack(ids, Float64Array);
    this.columns = Object.fromEntries(Object.entries(columns).map(([name, text]) => [name, unpack(text, Float32Array)]));
    this.trajectories = Map.groupBy(this.ids.keys(), (moment) => this.columns.trajectory[moment]);
    this.panels = [...root.querySelectorAll("figure")].filter((panel) => {
      for (const part of panel.querySelectorAll("[data-column]")) if (!(part.dataset.column in columns)) part.remove();
      panel.hidden = !panel.querySelector("polyline");
      return !panel.hidden;
    });
    for (const svg of root.querySelectorAll("svg")) {
      svg.addEventListener("click", (event) => {
        const box = svg.getBoundingClientRect();
        const gap = (moment) => Math.abs(this.placeOf(moment) - (event.clientX - box.left) / box.width);
        onClick(this.members.toSorted((one, other) => gap(one) - gap(other)));
      });
    }
  }

  placeOf(moment) {
    const [first, last, own] = [this.members[0], this.members.at(-1), moment].map((each) => this.columns.time[each]);
    return last > first ? (own - first) / (last - first) : 0.5;
  }

  next() {
    return this.members[this.members.indexOf(this.moment) + 1];
  }

  skipped() {
    return this.columns.time[this.members.at(-1)] - this.columns.time[this.members[0]] + 1 - this.members.length;
  }

  show(moment) {
    this.moment = moment;
    this.root.hidden = moment < 0;
    if (moment < 0) return;
    const { trajectory, time } = this.columns;
    if (this.members !== this.trajectories.get(trajectory[moment])) {
      this.members = this.trajectories.get(trajectory[moment]);
      for (const panel of this.panels) this.draw(panel);
    }
    this.root.querySelector("h3").textContent =
      `Trajectory ${trajectory[moment]}, at ${time[moment]} of ${time[this.members[0]]} to ${time[this.members.at(-1)]}`;
    for (const cursor of this.root.querySelectorAll(".cursor")) cursor.setAttribute("d", `M${this.placeOf(moment)} 0V1`);
    for (const label of this.root.querySelectorAll("span[data-column]")) {
      label.querySelector("output").textContent = shown(this.columns[label.dataset.column][moment]);
    }
  }

  draw(panel) {
    const lines = [...panel.querySelectorAll("polyline")];
    const known = (line) => this.members.map((each) => [each, this.columns[line.dataset.column][each]]).filter(([, y]) => Number.isFinite(y));
    const values = lines.flatMap(known).map(([, y]) => y);
    const [low, high] = [Math.min, Math.max].map((pick) => values.reduce((one, other) => pick(one, other), values[0] ?? NaN));
    const height = (y) => (high > low ? 0.95 - (0.9 * (y - low)) / (high - low) : 0.5);
    for (const line of lines) line.setAttribute("points", known(line).map(([each, y]) => [this.placeOf(each), height(y)]).join(" "));
    panel.querySelector(".range").textContent = `from ${shown(low)} to ${shown(high)}`;
  }
}

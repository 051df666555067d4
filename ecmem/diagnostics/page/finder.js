// Lists of the steps and trajectories that are worth a look, and a search for one by name.
class Finder {
  constructor(root, steps, ranked, goTo) {
    this.find = (selector) => root.querySelector(selector);
    this.steps = steps;
    this.ranked = ranked; // the length of a page; the first is of the whole memory
    this.goTo = goTo;
    const select = this.find(".ranking");
    for (const option of [...select.options]) {
      if (["error", "credit"].includes(option.value) && !steps.field(option.value)) option.remove();
    }
    select.addEventListener("change", () => this.rank());
    this.find(".earlier-page").addEventListener("click", () => this.showFrom(this.first - ranked));
    this.find(".later-page").addEventListener("click", () => this.showFrom(this.first + ranked));
    this.find(".search").addEventListener("input", () => this.rank());
    this.find(".search").addEventListener("keydown", (event) => {
      if (event.key === "Enter") this.find(".largest button")?.click();
    });
  }

  // The map's colour: a field, and its value in each row if that is an earlier snapshot's.
  setColour(field, snapshotValues) {
    this.colour = { field, snapshotValues };
  }

  followColour() {
    this.find(".ranking").value = "colour";
    this.find(".search").value = "";
    this.rank();
  }

  rank() {
    const { steps } = this;
    const choice = this.find(".ranking").value;
    const query = this.find(".search").value.trim().toLowerCase();
    if (query) this.listMatches(query);
    else if (choice === "best") this.listTrajectories(1);
    else if (choice === "worst") this.listTrajectories(-1);
    else if (choice === "colour") this.listSteps(this.colour.field, this.colour.snapshotValues);
    else this.listSteps(steps.field(choice));
    this.showFrom(0);
  }

  entryOf(trajectory) {
    return [this.steps.peakOf(trajectory), `${trajectory.name}, paid ${rounded(trajectory.paid, 3)}`];
  }

  listTrajectories(sign) {
    this.items = this.steps.trajectories.toSorted((one, other) => sign * (other.paid - one.paid) || other.place - one.place);
    this.entry = (trajectory) => this.entryOf(trajectory);
    this.isFirstPageOfAll = true;
    this.isOfTheMap = false;
  }

  listMatches(query) {
    const nameOf = ({ name }) => name.toLowerCase();
    const matches = this.steps.trajectories.filter((each) => nameOf(each).includes(query));
    this.items = matches.sort((one, other) => one.name.length - other.name.length);
    this.entry = (trajectory) => this.entryOf(trajectory);
    this.isFirstPageOfAll = false;
    this.isOfTheMap = false;
  }

  listSteps(field, snapshotValues) {
    const { steps } = this;
    const valueOf = (step) => (snapshotValues ? snapshotValues[steps.rows.get(step)] : field.values[step]);
    const known = [...steps.ids.keys()].filter((step) => Number.isFinite(valueOf(step)));
    this.items = known.sort((one, other) => Math.abs(valueOf(other)) - Math.abs(valueOf(one)) || other - one);
    this.entry = (step) => [step, `${inWords(field, valueOf(step))} in ${steps.trajectoryOf(step).name}`];
    this.isOfTheMap = Boolean(snapshotValues) || field.name.startsWith("map/");
    this.isFirstPageOfAll = field.group === "figures";
  }

  showFrom(first) {
    const { steps } = this;
    this.first = first;
    const entries = this.items.slice(first, first + this.ranked).map(this.entry);
    this.find(".largest").replaceChildren(...entries.map(([step, label]) => buttonTo(steps, step, label, this.goTo)));
    this.find(".earlier-page").disabled = first === 0;
    this.find(".later-page").disabled = first + this.ranked >= this.items.length;
    const places = entries.length ? `${first + 1} to ${first + entries.length}` : "None";
    this.find(".scope").textContent = `${places}, ${this.scope()}`;
  }

  scope() {
    const { steps } = this;
    if (this.isOfTheMap) return `from the ${counted(steps.drawn.length)} steps on the map`;
    const isOfAll = steps.ids.length === steps.held || (this.isFirstPageOfAll && this.first === 0);
    if (isOfAll) return `from all ${counted(steps.held)} steps`;
    return `from the ${counted(steps.ids.length)} steps on this page`;
  }
}

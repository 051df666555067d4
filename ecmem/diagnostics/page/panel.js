// All that is known of the picked step, with its action and its inputs first.
const FEW_INPUTS = 12; // that are shown until all are asked for
const IN_THE_HEADING = ["time", "trajectory"];

class StepPanel {
  constructor(root, steps, { frames, inputs_left_out }, goTo) {
    this.root = root;
    this.find = (selector) => root.querySelector(selector);
    this.steps = steps;
    this.frames = frames;
    this.goTo = goTo;
    const inputCount = steps.group("inputs").length;
    this.find(".action").hidden = !steps.group("action").length;
    this.find(".inputs").hidden = !inputCount;
    this.find(".more-inputs").hidden = inputCount <= FEW_INPUTS;
    let summary = `${inputCount - FEW_INPUTS} more`;
    if (inputs_left_out) summary += `, and ${counted(inputs_left_out)} that the page leaves out`;
    this.find(".more-inputs summary").textContent = summary;
  }

  // `earlier` has the lines of a snapshot's figures, and `neighbours` is null off the map.
  show(step, neighbours, earlier) {
    const { steps } = this;
    this.root.hidden = step < 0;
    if (step < 0) return;
    this.root.dataset.id = steps.ids[step];
    this.find("h3").textContent = steps.placeInWords(step);
    const inputs = steps.lines(steps.group("inputs"), step);
    const figures = steps.group("figures").filter(({ name }) => !IN_THE_HEADING.includes(name));
    const other = steps.group("other").filter(({ values }) => !Number.isNaN(values[step]));
    fillTable(this.find(".action table"), steps.lines(steps.group("action"), step));
    fillTable(this.find(".inputs table"), inputs.slice(0, FEW_INPUTS));
    fillTable(this.find(".more-inputs table"), inputs.slice(FEW_INPUTS));
    fillTable(this.find(".figures table"), [...steps.lines(figures, step), ...earlier]);
    fillTable(this.find(".other table"), [["id in the memory", steps.ids[step]], ...steps.lines(other, step)]);
    this.showFrame(steps.ids[step]);
    this.find(".nearest").hidden = !neighbours?.length;
    const buttons = (neighbours ?? []).map((each) => buttonTo(steps, each, steps.placeInWords(each), this.goTo));
    this.find(".neighbours").replaceChildren(...buttons);
  }

  showFrame(id) {
    const { pictures, failures, otherwise } = this.frames;
    const picture = this.find("img");
    picture.hidden = !(id in pictures);
    this.find(".frameless").hidden = id in pictures;
    if (id in pictures) picture.src = pictures[id];
    const failure = Object.keys(failures).find((reason) => failures[reason].includes(id));
    this.find(".frameless").textContent = `No frame: ${failure ?? otherwise}.`;
  }
}

function buttonTo(steps, step, label, goTo) {
  const button = element("button", label, { type: "button", title: steps.placeInWords(step) });
  button.dataset.id = steps.ids[step];
  button.addEventListener("click", () => goTo(step));
  return button;
}

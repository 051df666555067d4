// The steps that a page holds, as explorer.py wrote them. A step is an index among them, and a row
// is an index among those that are drawn on the map.
const ARRAY_TYPES = { uint8: Uint8Array, int16: Int16Array, int32: Int32Array, float32: Float32Array, float64: Float64Array };
const DAY_MILLISECONDS = 86_400_000;

function unpack({ type, bytes }) {
  const text = atob(bytes);
  const numbers = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) numbers[at] = text.charCodeAt(at);
  return new ARRAY_TYPES[type](numbers.buffer);
}

function unpackField(field) {
  return { ...field, values: unpack(field.values), shades: unpack(field.shades) };
}

const counted = (count) => count.toLocaleString("en");

function rounded(value, digits = 5) {
  if (Number.isNaN(value)) return "none";
  return Number.isInteger(value) ? String(value) : String(Number(value.toPrecision(digits)));
}

// A field's value as its log or its environment would have it.
function inWords(field, value) {
  if (field.form !== "figure" && Number.isNaN(value)) return "empty";
  if (field.labels.length) return field.labels[value];
  if (field.form === "figure") return rounded(value);
  const isPrecise = field.values instanceof Float64Array;
  if (field.form === "date") {
    const moment = new Date(Math.round(value * DAY_MILLISECONDS)).toISOString();
    return isPrecise ? moment.slice(0, 16).replace("T", " ") : moment.slice(0, 10);
  }
  const digits = isPrecise ? 14 : 7;
  if (field.unit === "%") return `${rounded(100 * value, digits - 1)}%`;
  return `${rounded(value, digits)} ${field.unit}`.trim();
}

// Whatever is shown goes in as text, so that a user's names are never taken for HTML.
function element(tag, textContent, properties = {}) {
  return Object.assign(document.createElement(tag), { textContent, ...properties });
}

// Each line is a heading and its cells.
function fillTable(table, lines) {
  table.replaceChildren();
  for (const [heading, ...cells] of lines) {
    table.insertRow().append(element("th", heading), ...cells.map((cell) => element("td", cell)));
  }
}

class Steps {
  constructor(data) {
    this.ids = unpack(data.ids);
    this.held = data.held; // by the memory
    this.drawn = unpack(data.drawn); // each row's step
    this.rows = new Map([...this.drawn].map((step, row) => [step, row]));
    this.fields = data.fields.map(unpackField);
    this.owners = this.field("trajectory").values;
    this.times = this.field("time").values;

    const members = Map.groupBy(this.ids.keys(), (step) => this.owners[step]);
    const lengths = unpack(data.trajectories.lengths);
    const paid = unpack(data.trajectories.paid);
    this.trajectories = [...unpack(data.trajectories.numbers)].map((number, place) => ({
      place,
      name: data.trajectories.names[place] || `trajectory ${number}`,
      members: members.get(number),
      length: lengths[place],
      paid: paid[place],
    }));
    this.byNumber = new Map(this.trajectories.map((each) => [this.owners[each.members[0]], each]));
  }

  field(name) {
    return this.fields.find((field) => field.name === name);
  }

  group(name) {
    return this.fields.filter((field) => field.group === name);
  }

  trajectoryOf(step) {
    return this.byNumber.get(this.owners[step]);
  }

  // The step so many further along its trajectory, if the page has one.
  along(step, count) {
    const { members } = this.trajectoryOf(step);
    return members[members.indexOf(step) + count];
  }

  // The step of the trajectory's largest credit, or else of its largest reward.
  peakOf({ members }) {
    const { values } = this.field("credit") ?? this.field("reward");
    return members.reduce((peak, step) => (Math.abs(values[step]) >= Math.abs(values[peak]) ? step : peak));
  }

  placeInWords(step) {
    const { name, length } = this.trajectoryOf(step);
    return `${name}, step ${counted(this.times[step] + 1)} of ${counted(length)}`;
  }

  // A title and a text for each of those fields.
  lines(fields, step) {
    return fields.map((field) => [field.title, inWords(field, field.values[step])]);
  }
}

// A canvas of points that can be panned and zoomed. Points are written straight into its pixels,
// since 50,000 calls of arc() would take a tenth of a second.
const MAX_STACK_PIXELS = 20; // the radius of the disc of very many rows
const MAX_COUNTS = 60; // that are written, beside the largest discs
const MIN_COUNT = 10; // that is written
const CLICK_PIXELS = 20; // from a point's edge

// The rows of each place that has several, and the largest such stack first.
function stacksOf(points) {
  const places = Map.groupBy(Array(points.length / 2).keys(), (row) => `${points[2 * row]} ${points[2 * row + 1]}`);
  return [...places.values()].filter((rows) => rows.length > 1).sort((one, other) => other.length - one.length);
}

class Plane {
  constructor(canvas, layouts) {
    this.canvas = canvas;
    this.context = canvas.getContext("2d");
    this.bounds = [0, 1].map((axis) => {
      let low = Infinity;
      let high = -Infinity;
      for (const points of layouts) {
        for (let at = axis; at < points.length; at += 2) {
          low = Math.min(low, points[at]);
          high = Math.max(high, points[at]);
        }
      }
      return { middle: (low + high) / 2, span: high - low || 1 };
    });
    this.points = Float32Array.from(layouts.at(-1));
    this.count = this.points.length / 2;
    this.measure();
    this.showAll();
  }

  setStacks(stacks) {
    this.stacks = stacks;
    this.sizes = new Uint32Array(this.count).fill(1); // of each row's stack
    for (const rows of stacks) {
      for (const row of rows) this.sizes[row] = rows.length;
    }
    // Drawn in a fixed shuffle, or the newest steps would cover the rest.
    const hash = (row) => (row * 7919) % 1009;
    const alone = Uint32Array.from(this.sizes.keys()).filter((row) => this.sizes[row] === 1);
    this.alone = alone.sort((one, other) => hash(one) - hash(other));
  }

  measure() {
    this.density = window.devicePixelRatio || 1;
    this.width = this.canvas.width = Math.max(1, Math.round(this.canvas.clientWidth * this.density));
    this.height = this.canvas.height = Math.max(1, Math.round(this.canvas.clientHeight * this.density));
    this.image = this.context.createImageData(this.width, this.height);
    const margin = 2 * (MAX_STACK_PIXELS + 2) * this.density;
    const room = [this.width, this.height].map((side) => Math.max(side - margin, side / 2));
    this.wholeScale = Math.min(room[0] / this.bounds[0].span, room[1] / this.bounds[1].span);
  }

  // The same place stays in the middle, at the same zoom.
  resize() {
    const zoom = this.scale / this.wholeScale;
    const middle = [(this.width / 2 - this.left) / this.scale, (this.top - this.height / 2) / this.scale];
    this.measure();
    this.lookAt(middle, zoom);
  }

  showAll() {
    this.lookAt(this.bounds.map(({ middle }) => middle), 1);
  }

  lookAt([x, y], zoom) {
    this.scale = zoom * this.wholeScale;
    this.left = this.width / 2 - this.scale * x;
    this.top = this.height / 2 + this.scale * y;
  }

  pan(right, down) {
    this.left += right;
    this.top += down;
  }

  zoom(factor, [x, y] = [this.width / 2, this.height / 2]) {
    const minFactor = this.wholeScale / 2 / this.scale;
    const maxFactor = (500 * this.wholeScale) / this.scale;
    factor = Math.min(Math.max(factor, minFactor), maxFactor);
    this.scale *= factor;
    this.left = x + factor * (this.left - x);
    this.top = y + factor * (this.top - y);
  }

  placeOf(row) {
    return [this.left + this.scale * this.points[2 * row], this.top - this.scale * this.points[2 * row + 1]];
  }

  placeOfEvent(event) {
    const box = this.canvas.getBoundingClientRect();
    return [(event.clientX - box.left) * this.density, (event.clientY - box.top) * this.density];
  }

  bringIntoView(row) {
    const [x, y] = this.placeOf(row);
    if (x < 0 || y < 0 || x > this.width || y > this.height) this.pan(this.width / 2 - x, this.height / 2 - y);
  }

  // The radius in pixels of the disc of so many rows.
  radiusOf(size) {
    const usual = Math.sqrt((this.width * this.height) / this.count) / 6;
    const zoomed = usual * (this.scale / this.wholeScale) ** 0.6;
    const alone = Math.min(Math.max(zoomed, 1.1 * this.density), 5 * this.density);
    const radius = Math.min(alone * size ** 0.36, MAX_STACK_PIXELS * this.density);
    return radius < 2 ? radius : Math.floor(radius) + 0.5; // which looks round in pixels
  }

  // The row whose disc is nearest, and any that lie on the same pixel.
  nearestTo(place) {
    const gapOf = (row, [x, y]) => Math.hypot(this.placeOf(row)[0] - x, this.placeOf(row)[1] - y);
    const toEdge = (row) => Math.max(gapOf(row, place) - this.radiusOf(this.sizes[row]), 0);
    const near = [...this.sizes.keys()].filter((row) => toEdge(row) < CLICK_PIXELS * this.density);
    near.sort((one, other) => toEdge(one) - toEdge(other) || gapOf(one, place) - gapOf(other, place));
    return near.filter((row) => gapOf(row, this.placeOf(near[0])) < 1);
  }

  // By ray casting: a point is inside if a ray from it crosses an odd number of edges.
  rowsInside(polygon) {
    const rows = [];
    for (let row = 0; row < this.count; row++) {
      const [x, y] = this.placeOf(row);
      let inside = false;
      for (let at = 0, before = polygon.length - 1; at < polygon.length; before = at++) {
        const one = polygon[at];
        const other = polygon[before];
        const spansTheRay = (one[1] > y) !== (other[1] > y);
        if (!spansTheRay) continue;
        const crossing = one[0] + ((y - one[1]) * (other[0] - one[0])) / (other[1] - one[1]);
        if (x < crossing) inside = !inside;
      }
      if (inside) rows.push(row);
    }
    return rows;
  }

  // The pixels within a radius: their offsets in the image, and their turns from 0 to 1.
  discOf(radius) {
    const reach = Math.floor(radius);
    const disc = { reach, offsets: [], turns: [] };
    for (let down = -reach; down <= reach; down++) {
      for (let across = -reach; across <= reach; across++) {
        if (Math.hypot(down, across) > radius) continue;
        disc.offsets.push(down * this.width + across);
        disc.turns.push((Math.atan2(-across, down) / (2 * Math.PI) + 0.5) % 1);
      }
    }
    return disc;
  }

  // The index of the pixel at a row's middle, or -1 unless all within `reach` is on the canvas.
  pixelAt(row, reach) {
    const x = Math.round(this.left + this.scale * this.points[2 * row]);
    const y = Math.round(this.top - this.scale * this.points[2 * row + 1]);
    const isOutside = x < reach || y < reach || x >= this.width - reach || y >= this.height - reach;
    return isOutside ? -1 : y * this.width + x;
  }

  // `colours` has each row's pixel. A stack is a pie of its rows, in their order.
  paint(colours) {
    const pixels = new Uint32Array(this.image.data.buffer).fill(0);
    const discs = new Map();
    for (const rows of this.stacks) {
      const radius = this.radiusOf(rows.length);
      if (!discs.has(radius)) discs.set(radius, this.discOf(radius));
      const { reach, offsets, turns } = discs.get(radius);
      const middle = this.pixelAt(rows[0], reach);
      if (middle < 0) continue;
      for (let at = 0; at < offsets.length; at++) pixels[middle + offsets[at]] = colours[rows[Math.floor(turns[at] * rows.length)]];
    }
    const { reach, offsets } = this.discOf(this.radiusOf(1));
    for (const row of this.alone) {
      const middle = this.pixelAt(row, reach);
      if (middle < 0) continue;
      for (let at = 0; at < offsets.length; at++) pixels[middle + offsets[at]] = colours[row];
    }
    this.context.putImageData(this.image, 0, 0);
  }

  // How many rows the largest stacks have. A count that would cover another is left out.
  writeCounts(colour, background) {
    const { context, density } = this;
    const size = 11 * density;
    Object.assign(context, { font: `${size}px system-ui, sans-serif`, textAlign: "center", textBaseline: "middle" });
    Object.assign(context, { fillStyle: colour, strokeStyle: background, lineWidth: 3 * density, lineJoin: "round" });
    const written = [];
    for (const rows of this.stacks) {
      if (rows.length < MIN_COUNT || written.length === MAX_COUNTS) break;
      if (this.pixelAt(rows[0], 0) < 0) continue;
      const [x, middle] = this.placeOf(rows[0]);
      const radius = this.radiusOf(rows.length);
      const y = radius > size ? middle : middle - radius - size / 2;
      if (written.some((other) => Math.abs(other[0] - x) < 2.2 * size && Math.abs(other[1] - y) < size)) continue;
      written.push([x, y]);
      context.strokeText(counted(rows.length), x, y);
      context.fillText(counted(rows.length), x, y);
    }
  }

  line(places, colour, width, alpha = 1) {
    const { context } = this;
    Object.assign(context, { strokeStyle: colour, lineWidth: width * this.density, globalAlpha: alpha, lineJoin: "round" });
    context.beginPath();
    for (const place of places) context.lineTo(...place);
    context.stroke();
    context.globalAlpha = 1;
  }

  arrow([fromX, fromY], [x, y], colour) {
    if (x === fromX && y === fromY) return;
    const angle = Math.atan2(y - fromY, x - fromX);
    const size = 8 * this.density;
    const wing = (turn) => [x - size * Math.cos(angle + turn), y - size * Math.sin(angle + turn)];
    this.line([wing(0.45), [x, y], wing(-0.45)], colour, 1.5);
  }

  // At a `gap` around the row's disc.
  ring(row, gap, colour, width) {
    const { context } = this;
    Object.assign(context, { strokeStyle: colour, lineWidth: width * this.density });
    context.beginPath();
    context.arc(...this.placeOf(row), this.radiusOf(this.sizes[row]) + gap * this.density, 0, 2 * Math.PI);
    context.stroke();
  }
}

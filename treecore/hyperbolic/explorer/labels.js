// Names the tests of the heaviest edges that are long enough in this view, each in a free place.

const MOST_LABELS = 5;
const SHORTEST_LABELLED = 24;
const [LABEL_FONT, LABEL_LINE] = ["11px system-ui, sans-serif", 13];
const LONGEST_NAME = 24;
const LONGEST_TEST = 32;

function shortened(text, most) {
  const characters = [...text];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}…` : text;
}

const overlap = (one, other) =>
  Math.abs(one.x - other.x) < one.halfWidth + other.halfWidth &&
  Math.abs(one.y - other.y) < one.halfHeight + other.halfHeight;

class Labels {
  constructor(painter, model) {
    Object.assign(this, { painter, model, placed: [] });
  }

  lines(node) {
    const { conditions, names, phrases } = this.model;
    const changes = this.painter.tree.changes[node];
    const lines = changes.slice(0, changes.length > 2 ? 1 : 2).map((one) => {
      const [column, gaps, before, ...after] = conditions[one];
      const test = shortened(after.map((piece) => phrases[piece]).join(""), LONGEST_TEST);
      return phrases[before] + shortened(names[column], LONGEST_NAME) + test + (gaps > 1 ? " or missing" : "");
    });
    return changes.length > 2 ? [...lines, `and ${changes.length - 1} more`] : lines;
  }

  place() {
    const { tree, pixels, points, radii, overlay, width, height, ringLabels } = this.painter;
    const marker = (v) => ({ x: pixels[v][0], y: pixels[v][1], halfWidth: radii[v], halfHeight: radii[v] });
    const taken = [...ringLabels, ...[0, ...tree.labelled].map(marker)];
    const isFree = (box) =>
      Math.abs(box.x - width / 2) + box.halfWidth < width / 2 &&
      Math.abs(box.y - height / 2) + box.halfHeight < height / 2 &&
      !taken.some((other) => overlap(box, other));
    overlay.font = LABEL_FONT;
    this.placed = [];
    for (const node of tree.labelled) {
      const [from, to] = [pixels[tree.parent[node]], pixels[node]];
      const length = Math.hypot(to[0] - from[0], to[1] - from[1]);
      const lines = this.lines(node);
      if (length < SHORTEST_LABELLED || !lines.length) continue;
      const controls = geodesicControls(points[tree.parent[node]], points[node]);
      const [first, second] = controls.map((z) => this.painter.toPixel(z));
      const mark = scaled(plus(plus(from, to), scaled(plus(first, second), 3)), 1 / 8);
      const halfWidth = Math.max(...lines.map((text) => overlay.measureText(text).width)) / 2 + 2;
      const halfHeight = (LABEL_LINE * lines.length) / 2;
      // On either side of the edge, nearest first.
      const across = [(to[1] - from[1]) / length, (from[0] - to[0]) / length];
      const boxes = [10, -10, 26, -26, 48, -48].map((gap) => {
        const end = plus(mark, scaled(across, gap));
        const [sideways, down] = across.map((part) => clamp(2 * part * Math.sign(gap), -1, 1));
        return { x: end[0] + sideways * halfWidth, y: end[1] + down * halfHeight, halfWidth, halfHeight, end };
      });
      const box = boxes.find(isFree);
      if (!box) continue;
      taken.push(box);
      if (this.placed.push({ ...box, node, mark, lines }) === MOST_LABELS) break;
    }
  }

  draw() {
    const { overlay } = this.painter;
    Object.assign(overlay, { font: LABEL_FONT, textAlign: "center", textBaseline: "middle", lineJoin: "round" });
    overlay.setLineDash([]);
    for (const { x, y, mark, end, lines } of this.placed) {
      Object.assign(overlay, { strokeStyle: MUTED, lineWidth: 0.7, fillStyle: INK });
      overlay.beginPath();
      overlay.moveTo(...mark);
      overlay.lineTo(...end);
      overlay.stroke();
      Object.assign(overlay, { strokeStyle: PAPER, lineWidth: 3 });
      lines.forEach((text, row) => {
        const at = [x, y + LABEL_LINE * (row - (lines.length - 1) / 2)];
        overlay.strokeText(text, ...at);
        overlay.fillText(text, ...at);
      });
    }
  }
}

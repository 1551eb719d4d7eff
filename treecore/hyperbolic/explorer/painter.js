// Draws a tree on three canvases: edges, markers, and an overlay for the chosen node.
// A frame draws only so many nodes, the most prominent first, and later frames add the rest.

const NODES_A_FRAME = 1200;
const RIM_MARGIN = 16;
const [INK, MUTED, RING, PAPER, LEVERAGE] = ["#1a1a1a", "#595959", "#d9d9d9", "#fff", "#009e73"];
const SQUARE = 4;

function tint(color) {
  const channels = [1, 3, 5].map((at) => (255 + parseInt(color.slice(at, at + 2), 16)) >> 1);
  return `rgb(${channels})`;
}

class Painter {
  constructor(element, model) {
    this.element = element;
    this.model = model;
    this.tints = model.colors.map(tint);
    const canvases = [...element.querySelectorAll("canvas")];
    this.layers = canvases.map((canvas) => canvas.getContext("2d"));
    [this.edges, this.markers, this.overlay] = this.layers;
    this.waiting = [];
    this.resize();
  }

  resize() {
    this.width = this.element.clientWidth;
    this.height = this.element.clientHeight;
    this.baseRadius = Math.max(Math.min(this.width, this.height) / 2 - RIM_MARGIN, 1);
    for (const layer of this.layers) {
      layer.canvas.width = Math.round(this.width * devicePixelRatio);
      layer.canvas.height = Math.round(this.height * devicePixelRatio);
      layer.scale(devicePixelRatio, devicePixelRatio);
    }
  }

  /** A view is { isometry, zoom, focus }, with the point `focus` in the middle of the canvas. */
  toPixel(z, { zoom, focus } = this.view) {
    const radius = zoom * this.baseRadius;
    return [this.width / 2 + radius * (z[0] - focus[0]), this.height / 2 + radius * (z[1] - focus[1])];
  }

  fromPixel([x, y], { zoom, focus }) {
    const radius = zoom * this.baseRadius;
    return [focus[0] + (x - this.width / 2) / radius, focus[1] + (y - this.height / 2) / radius];
  }

  /** Begin a new picture. `addNodes` continues it. */
  start(tree, points, t, view) {
    Object.assign(this, { tree, view });
    this.points = points.map((z) => view.isometry.apply(z));
    this.pixels = this.points.map((z) => this.toPixel(z));
    const least = clamp((0.14 * this.baseRadius) / Math.sqrt(points.length), 1, 3.2);
    const most = 0.033 * this.baseRadius;
    this.leastWidth = clamp(7 / Math.sqrt(points.length), 0.4, 1);
    this.radii = points.map((z, v) => {
      const growth = (view.zoom * view.isometry.magnification(z)) ** 0.3;
      const weighted = most * (v ? Math.sqrt(tree.share[v]) : 0.6);
      return Math.min(least * growth, 4) + weighted * clamp(growth, 0.4, 1.4);
    });
    const visible = [...points.keys()].filter((v) => this.mayBeSeen(v));
    this.waiting = visible.sort((v, w) => this.radii[v] - this.radii[w]);
    this.edges.clearRect(0, 0, this.width, this.height);
    this.markers.clearRect(0, 0, this.width, this.height);
    this.drawRings(t);
  }

  /** An edge stays within half its chord of the chord's middle. */
  mayBeSeen(v) {
    const [from, to] = [this.pixels[Math.max(this.tree.parent[v], 0)], this.pixels[v]];
    const reach = Math.hypot(to[0] - from[0], to[1] - from[1]) + 2 * this.radii[v];
    return (
      Math.abs(from[0] + to[0] - this.width) < this.width + reach &&
      Math.abs(from[1] + to[1] - this.height) < this.height + reach
    );
  }

  addNodes() {
    const { tree, edges } = this;
    // Heavy edges lie over light ones, and small markers over large ones.
    edges.globalCompositeOperation = "destination-over";
    for (const v of this.waiting.splice(-NODES_A_FRAME).reverse()) {
      if (v) this.drawEdge(edges, v, this.tints[tree.group[v]], this.edgeWidth(v));
      this.drawMarker(this.markers, v, this.radii[v]);
    }
    edges.globalCompositeOperation = "source-over";
    this.drawMarker(this.markers, 0, this.radii[0]);
  }

  edgeWidth(v) {
    return this.leastWidth + 0.012 * this.baseRadius * Math.sqrt(this.tree.share[v]);
  }

  drawRings(t) {
    const { edges, markers, view } = this;
    const radiusOf = (confidence) => Math.tanh(untemper(confidence, t) / 2);
    this.drawCircle(edges, { center: [0, 0], radius: 1 }, INK, 1.2, []);
    markers.font = "11px system-ui, sans-serif";
    markers.textAlign = "center";
    this.ringLabels = [];
    const taken = [this.toPixel(view.isometry.apply([0, 0]))];
    const [x, y] = taken[0];
    edges.fillStyle = MUTED;
    edges.fillRect(x - 4, y - 0.5, 8, 1);
    edges.fillRect(x - 0.5, y - 4, 1, 8);
    for (const [confidence, label] of this.model.rings) {
      const radius = radiusOf(confidence);
      const ring = view.isometry.circle(radius);
      const at = this.toPixel(plus(ring.center, [0, ring.radius]));
      const fromRim = (1 - ring.radius) * view.zoom * this.baseRadius;
      if (fromRim < 1.5 || taken.some((other) => Math.abs(other[1] - at[1]) < 14)) continue;
      taken.push(at);
      this.ringLabels.push({ x: at[0], y: at[1] - 7, halfWidth: markers.measureText(label).width / 2, halfHeight: 7 });
      this.drawCircle(edges, ring, RING, 0.8, []);
      Object.assign(markers, { strokeStyle: PAPER, lineWidth: 3, fillStyle: MUTED });
      markers.strokeText(label, at[0], at[1] - 3);
      markers.fillText(label, at[0], at[1] - 3);
    }
    this.tree.leverage.forEach((distance, isReach) => {
      const ring = view.isometry.circle(radiusOf(distance));
      this.drawCircle(edges, ring, LEVERAGE, 1.2, isReach ? [5, 4] : []);
    });
  }

  drawCircle(layer, { center, radius }, color, width, dashes) {
    Object.assign(layer, { strokeStyle: color, lineWidth: width });
    layer.setLineDash(dashes);
    layer.beginPath();
    layer.arc(...this.toPixel(center), radius * this.view.zoom * this.baseRadius, 0, 2 * Math.PI);
    layer.stroke();
  }

  drawEdge(layer, v, color, width) {
    const u = this.tree.parent[v];
    const [first, second] = geodesicControls(this.points[u], this.points[v]);
    layer.strokeStyle = color;
    layer.lineWidth = width;
    // Dashes cost time, and cannot be seen on a hairline.
    layer.setLineDash(this.tree.dashed[v] && width > 0.7 ? [2 * width + 2, width + 2] : []);
    layer.beginPath();
    layer.moveTo(...this.pixels[u]);
    layer.bezierCurveTo(...this.toPixel(first), ...this.toPixel(second), ...this.pixels[v]);
    layer.stroke();
  }

  drawMarker(layer, v, radius) {
    const { tree, model } = this;
    const [x, y] = this.pixels[v];
    const corners = model.polygons[v ? model.shapes[tree.group[v]] : SQUARE];
    layer.beginPath();
    if (corners) for (const [dx, dy] of corners) layer.lineTo(x + radius * dx, y + radius * dy);
    else layer.arc(x, y, radius, 0, 2 * Math.PI);
    layer.closePath();
    layer.fillStyle = v ? model.colors[tree.group[v]] : tree.rootColor;
    layer.fill();
    if (radius < 2) return;
    layer.strokeStyle = tree.tagged[v] ? INK : PAPER;
    layer.lineWidth = Math.min(0.3 * radius, tree.tagged[v] ? 1.3 : 0.8);
    layer.stroke();
  }

  /** Mark the way from the root to each of the nodes, and circle them. */
  highlight(nodes) {
    const { overlay, tree } = this;
    overlay.clearRect(0, 0, this.width, this.height);
    for (const node of nodes) {
      const path = [];
      for (let v = node; v >= 0; v = tree.parent[v]) path.unshift(v);
      for (const v of path.slice(1)) this.drawEdge(overlay, v, INK, Math.max(this.edgeWidth(v), 1.8));
      overlay.setLineDash([]);
      for (const v of path) this.drawMarker(overlay, v, Math.max(this.radii[v], 3.5));
      const radius = (Math.max(this.radii[node], 3.5) * 1.3 + 3) / (this.view.zoom * this.baseRadius);
      this.drawCircle(overlay, { center: this.points[node], radius }, INK, 1.5, []);
    }
  }

  /** The node under the pointer, or -1. */
  nodeAt([x, y]) {
    let [best, nearest] = [-1, Infinity];
    this.pixels.forEach((pixel, v) => {
      const distance = Math.sqrt((pixel[0] - x) ** 2 + (pixel[1] - y) ** 2);
      if (distance < nearest && distance < this.radii[v] + 6) [best, nearest] = [v, distance];
    });
    return best;
  }
}

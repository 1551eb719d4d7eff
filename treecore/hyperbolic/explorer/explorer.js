// The state of the page, and what pointer, keys and controls do to it.

const ZOOM_STEP = 1.5;
const MOST_ZOOM = 500;
// Further out than this, a double has too few digits left to draw with.
const FURTHEST_SHIFT = 1e10;
const RIM_BAND = 0.01;
const CLICK_SLOP = 4;
const GLIDE_MILLISECONDS = 350;

const homeView = () => ({ isometry: new Isometry(), zoom: 1, focus: [0, 0] });
const within = (z, radius) => (squared(z) > radius ** 2 ? scaled(z, radius / Math.hypot(...z)) : z);

class Explorer {
  constructor(model) {
    this.model = model;
    this.disk = byId("disk");
    this.painter = new Painter(this.disk, model);
    this.labels = new Labels(this.painter, model);
    this.panel = new Panel(model);
    this.t = model.t;
    this.row = model.trees[0].rowNodes.length ? 0 : -1;
    this.view = homeView();
    this.setUpControls();
    this.setUpPointer();
    this.disk.addEventListener("keydown", (event) => this.onKey(event));
    this.showTree(0);
    new ResizeObserver(() => {
      this.painter.resize();
      this.redraw();
    }).observe(this.disk);
  }

  setUpControls() {
    const { trees, t } = this.model;
    byId("stepper").hidden = byId("help-trees").hidden = !trees[0].title[0];
    byId("tree").append(...trees.map((tree) => new Option(tree.title.join(", "))));
    byId("tree").onchange = (event) => this.showTree(event.target.selectedIndex);
    byId("previous").onclick = () => this.showTree(this.index - 1);
    byId("next").onclick = () => this.showTree(this.index + 1);

    byId("row-choice").hidden = this.row < 0;
    byId("row").append(...trees[0].rowNodes.map((_, row) => new Option(`row ${row}`, row)));
    byId("row").value = this.row;
    byId("row").onchange = (event) => {
      this.row = Number(event.target.value);
      this.select(this.rowNode);
    };

    Object.assign(byId("t"), { min: Math.min(t, 0), max: Math.max(t, 1), value: t });
    byId("t").oninput = (event) => {
      this.t = event.target.valueAsNumber;
      this.points = null;
      this.redraw();
    };
    byId("zoom-in").onclick = () => this.zoom(ZOOM_STEP);
    byId("zoom-out").onclick = () => this.zoom(1 / ZOOM_STEP);
    byId("reset").onclick = () => this.setView(homeView());
  }

  setUpPointer() {
    const { disk, painter } = this;
    const pixelOf = (event) => {
      const box = disk.getBoundingClientRect();
      return [event.clientX - box.left, event.clientY - box.top];
    };
    const nodeAt = (event) => (painter.tree === this.tree ? painter.nodeAt(pixelOf(event)) : -1);
    let grip = null;
    disk.onpointerdown = (event) => {
      if (event.button || !event.isPrimary) return;
      grip = { pixel: pixelOf(event), view: this.view, moved: false };
      disk.setPointerCapture(event.pointerId);
    };
    disk.onpointermove = (event) => {
      if (!event.isPrimary) return;
      if (!grip) return this.hover(nodeAt(event));
      const pixel = pixelOf(event);
      grip.moved ||= Math.hypot(pixel[0] - grip.pixel[0], pixel[1] - grip.pixel[1]) > CLICK_SLOP;
      disk.classList.toggle("dragging", grip.moved);
      if (grip.moved) this.drag(grip.view, grip.pixel, pixel);
    };
    disk.onpointerup = (event) => {
      if (grip && !grip.moved) this.select(nodeAt(event));
    };
    disk.onlostpointercapture = () => {
      grip = null;
      disk.classList.remove("dragging");
    };
    disk.onpointerleave = () => this.hover(-1);
    disk.ondblclick = (event) => {
      const node = nodeAt(event);
      this.center(node < 0 ? painter.fromPixel(pixelOf(event), this.view) : painter.points[node]);
    };
    disk.onfocus = () => disk.matches(":focus-visible") && this.select(Math.max(this.selected, 0));
    const onWheel = (event) => {
      // In a notebook, the wheel scrolls the notebook until the disk is clicked.
      if (self !== top && !document.hasFocus() && !event.ctrlKey) return;
      event.preventDefault();
      const pixels = event.deltaY * (event.deltaMode ? 30 : 1);
      this.zoom(Math.exp(-clamp(pixels, -200, 200) / 300), painter.fromPixel(pixelOf(event), this.view));
    };
    disk.addEventListener("wheel", onWheel, { passive: false });
  }

  onKey(event) {
    const { parent, share } = this.tree;
    const node = Math.max(this.selected, 0);
    const childrenOf = (u) => [...parent.keys()].filter((v) => parent[v] === u);
    const sibling = (step) => {
      const siblings = childrenOf(parent[node]);
      return siblings.at((siblings.indexOf(node) + step) % siblings.length);
    };
    const heavier = (best, v) => (best === node || share[v] > share[best] ? v : best);
    const action = {
      ArrowUp: () => this.select(Math.max(parent[node], 0)),
      ArrowDown: () => this.select(childrenOf(node).reduce(heavier, node)),
      ArrowLeft: () => this.select(sibling(1)),
      ArrowRight: () => this.select(sibling(-1)),
      Enter: () => this.center(this.view.isometry.apply(this.layout()[node])),
      "+": () => this.zoom(ZOOM_STEP),
      "=": () => this.zoom(ZOOM_STEP),
      "-": () => this.zoom(1 / ZOOM_STEP),
      Escape: () => this.setView(homeView()),
      PageUp: () => this.showTree(this.index - 1),
      PageDown: () => this.showTree(this.index + 1),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action();
  }

  showTree(index) {
    const { trees } = this.model;
    if (!trees[index]) return;
    Object.assign(this, { index, tree: trees[index], points: null });
    byId("tree").selectedIndex = index;
    byId("previous").disabled = index === 0;
    byId("next").disabled = index === trees.length - 1;
    this.panel.showTree(this.tree);
    this.select(this.rowNode);
    this.setView(homeView());
  }

  get rowNode() {
    return this.tree.rowNodes[this.row] ?? -1;
  }

  select(node) {
    this.selected = node;
    this.hover(-1, true);
  }

  hover(node, always = false) {
    if (node === this.hovered && !always) return;
    this.hovered = node;
    this.disk.classList.toggle("over-node", node >= 0);
    this.panel.showNode(this.tree, node >= 0 ? node : Math.max(this.selected, 0));
    this.requestFrame();
  }

  /** The point that was gripped stays under the pointer. */
  drag(view, fromPixel, toPixel) {
    const [from, to] = [fromPixel, toPixel].map((pixel) => this.painter.fromPixel(pixel, view));
    const limit = 1 - RIM_BAND / view.zoom;
    // The plane cannot be gripped outside the disk. There, an enlarged picture slides.
    if (view.zoom > 1 && Math.hypot(...from) > limit) {
      const focus = within(plus(view.focus, plus(from, scaled(to, -1))), 1);
      return this.setView({ ...view, focus });
    }
    const shift = Isometry.taking(within(from, limit), within(to, limit));
    this.setView({ ...view, isometry: shift.after(view.isometry) });
  }

  /** Glide along the geodesic until the point is at the centre. */
  center(point) {
    const { isometry, zoom, focus } = this.view;
    const norm = Math.hypot(...point);
    // A point on the rim is infinitely far away, so it is only approached.
    const distance = Math.atanh(norm < 1 - 1 / FURTHEST_SHIFT ? norm : 0.9);
    const animates = !matchMedia("(prefers-reduced-motion: reduce)").matches;
    const began = performance.now();
    this.glide = () => {
      const elapsed = animates ? Math.min((performance.now() - began) / GLIDE_MILLISECONDS, 1) : 1;
      const share = elapsed * (2 - elapsed);
      const reached = scaled(point, norm && Math.tanh(share * distance) / norm);
      const view = {
        isometry: Isometry.taking(reached, [0, 0]).after(isometry),
        zoom: zoom ** (1 - share),
        focus: scaled(focus, 1 - share),
      };
      this.setView(view, elapsed < 1 ? this.glide : null);
    };
    this.requestFrame();
  }

  /** Enlarge the picture, keeping the point `around` where it is. */
  zoom(factor, around = this.view.focus) {
    const { view } = this;
    const zoom = clamp(view.zoom * factor, 1, MOST_ZOOM);
    const focus = plus(around, scaled(plus(view.focus, scaled(around, -1)), view.zoom / zoom));
    this.setView({ ...view, zoom, focus: within(focus, Math.min(zoom - 1, 1)) });
  }

  setView(view, glide = null) {
    this.glide = glide;
    if (squared(view.isometry.a) < FURTHEST_SHIFT) this.view = view;
    this.redraw();
  }

  layout() {
    this.points ??= layOut(this.tree.parent, this.tree.confidence, this.t, this.model.layout);
    return this.points;
  }

  redraw() {
    this.stale = true;
    this.requestFrame();
  }

  requestFrame() {
    this.disk.setAttribute("aria-busy", "true");
    this.frame ||= requestAnimationFrame(() => this.paint());
  }

  paint() {
    const { painter } = this;
    this.glide?.();
    if (this.stale) {
      painter.start(this.tree, this.layout(), this.t, this.view);
      this.labels.place();
    }
    this.stale = this.frame = false;
    byId("t-value").textContent = this.t.toFixed(2);
    painter.addNodes();
    painter.highlight([this.rowNode, this.selected, this.hovered].filter((node) => node >= 0));
    this.labels.draw();
    if (painter.waiting.length || this.glide) this.requestFrame();
    else this.disk.setAttribute("aria-busy", "false");
  }
}

const explorer = new Explorer(JSON.parse(byId("model").textContent));

// The Poincaré disk: layouts and Möbius maps. A point is [x, y].
// The layouts are those of _ext/hyperbolic/_hyperbolic.pyx, which explains them.

const SWEEP = 0.97 * 2 * Math.PI;
const WIDEST_HALF = 0.9 * Math.PI;
const FAN_SHRINK = 0.8;
const WIDEST_FAN = 1e6;
const SINH_IS_EXP = 1000;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The ordinary distance whose t-self distance is the confidence. */
function untemper(confidence, t) {
  return t === 1 || confidence === Infinity
    ? confidence
    : Math.log1p(Math.max((1 - t) * confidence, -1)) / (1 - t);
}

function leavesBelow(parent) {
  const below = new Float64Array(parent.length);
  for (let v = parent.length - 1; v > 0; v--) below[parent[v]] += Math.max(below[v], 1);
  return below;
}

function aim(shrink, low, high) {
  const middle = (low + high) / 2;
  if (high - middle <= WIDEST_HALF * shrink) return middle;
  const seen = (turn) => 2 * Math.atan2(Math.sin(turn / 2), shrink * Math.cos(turn / 2));
  const [first, mid, last] = [low, middle, high].map(seen);
  if (Math.max(mid - first, last - mid) <= WIDEST_HALF) return middle;
  return 2 * Math.atan2(shrink * Math.sin((first + last) / 4), Math.cos((first + last) / 4));
}

function lag(start, end, target) {
  const s = Math.sin(target / 2);
  const c = Math.cos(target / 2);
  const far = Math.exp(-end);
  const spread = (Math.exp(-2 * start) * c * c + s * s) * Math.expm1(-2 * end);
  if (spread === 0) return 0;
  const q = clamp((2 * s * c * Math.expm1(-2 * start) * far) / spread, -1, 1);
  return 2 * Math.atan((far * q) / (1 + Math.sqrt(1 - q * q)));
}

function nestedCones(parent, distance) {
  const below = leavesBelow(parent);
  const angle = new Float64Array(parent.length);
  const nextLeaf = new Float64Array(parent.length);
  const perLeaf = SWEEP / Math.max(below[0], 1);
  for (let v = 1; v < parent.length; v++) {
    const u = parent[v];
    nextLeaf[v] = nextLeaf[u];
    nextLeaf[u] += Math.max(below[v], 1);
    const start = SWEEP / 2 + angle[u];
    const shrink = Math.exp(-distance[u]);
    const target = aim(shrink, nextLeaf[v] * perLeaf - start, nextLeaf[u] * perLeaf - start);
    angle[v] = angle[u] + target - lag(distance[u], distance[v], target);
  }
  return { distance, angle };
}

function thirdSide(a, b, turn) {
  const [c, s] = [Math.cos(turn / 2), Math.sin(turn / 2)];
  if (a + b > SINH_IS_EXP) return Math.max(a + b + 2 * Math.log(Math.abs(c)), Math.abs(a - b));
  return 2 * Math.asinh(Math.hypot(Math.sinh((a + b) / 2) * c, Math.sinh((a - b) / 2) * s));
}

function corner(a, b, turn) {
  const reach = Math.tanh(b);
  return Math.atan2((Math.sin(turn) * reach) / Math.cosh(a), Math.cos(turn) * reach + Math.tanh(a));
}

function sarkar(parent, wanted) {
  const below = leavesBelow(parent);
  const [distance, angle, fan, fanEdge] = [0, 1, 2, 3].map(() => new Float64Array(parent.length));
  [distance[0], fan[0], fanEdge[0]] = [wanted[0], Math.PI, -Math.PI / 2];
  for (let v = 1; v < parent.length; v++) {
    const u = parent[v];
    const width = ((below[v] + 1) * fan[u]) / below[u];
    const turn = fanEdge[u] + width / 2;
    const length = wanted[v] - wanted[u];
    fanEdge[u] += width;
    distance[v] = thirdSide(distance[u], length, turn);
    angle[v] = angle[u] + corner(distance[u], length, turn);
    fan[v] = Math.min(FAN_SHRINK * width, WIDEST_FAN);
    fanEdge[v] = corner(length, distance[u], turn) - fan[v] / 2;
  }
  return { distance, angle };
}

/** The nodes' points, turned so that the root is on top when y runs downwards. */
function layOut(parent, confidence, t, layout) {
  const wanted = confidence.map((value) => untemper(value ?? Infinity, t));
  const { distance, angle } = (layout === "cones" ? nestedCones : sarkar)(parent, wanted);
  return parent.map((_, v) => {
    const radius = Math.tanh(distance[v] / 2);
    return [-radius * Math.sin(angle[v]), -radius * Math.cos(angle[v])];
  });
}

const times = (z, w) => [z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]];
const timesConjugate = (z, w) => [z[0] * w[0] + z[1] * w[1], z[1] * w[0] - z[0] * w[1]];
const plus = (z, w) => [z[0] + w[0], z[1] + w[1]];
const scaled = (z, factor) => [z[0] * factor, z[1] * factor];
const squared = (z) => z[0] * z[0] + z[1] * z[1];

/** The isometry z -> (a z + b) / (conj(b) z + conj(a)), where |a|² - |b|² = 1. */
class Isometry {
  constructor(a = [1, 0], b = [0, 0]) {
    this.a = a;
    this.b = b;
  }

  /** The translation that takes p to q, along a line through the centre. */
  static taking(p, q) {
    const [pp, qq] = [squared(p), squared(q)];
    const shift = scaled(plus(scaled(q, 1 - pp), scaled(p, qq - 1)), 1 / (1 - pp * qq));
    const stretch = 1 / Math.sqrt(1 - squared(shift));
    return new Isometry([stretch, 0], scaled(shift, stretch));
  }

  after({ a, b }) {
    return new Isometry(
      plus(times(this.a, a), timesConjugate(this.b, b)),
      plus(times(this.a, b), timesConjugate(this.b, a)),
    );
  }

  apply(z) {
    const below = plus(timesConjugate(z, this.b), [this.a[0], -this.a[1]]);
    return scaled(timesConjugate(plus(times(this.a, z), this.b), below), 1 / squared(below));
  }

  /** How much it enlarges what is at z. */
  magnification(z) {
    return 1 / squared(plus(timesConjugate(z, this.b), [this.a[0], -this.a[1]]));
  }

  /** The image of the circle of this radius around the centre. */
  circle(radius) {
    const origin = this.apply([0, 0]);
    const [oo, rr] = [squared(origin), radius * radius];
    return {
      center: scaled(origin, (1 - rr) / (1 - oo * rr)),
      radius: (radius * (1 - oo)) / (1 - oo * rr),
    };
  }
}

/** The inner control points of the cubic that follows the geodesic from z to w. */
function geodesicControls(z, w) {
  const product = timesConjugate(w, z);
  const bend = clamp(Math.atan2(-product[1], 1 - product[0]), -Math.PI / 2, Math.PI / 2);
  const handle = scaled(plus(w, scaled(z, -1)), 1 / (3 * Math.cos(bend / 2) ** 2));
  const turn = [Math.cos(bend), Math.sin(bend)];
  return [plus(z, timesConjugate(handle, turn)), plus(w, scaled(times(handle, turn), -1))];
}

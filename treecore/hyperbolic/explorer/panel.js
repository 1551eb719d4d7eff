// The side panel. The user's names and labels reach the page only as text nodes.

const byId = (id) => document.getElementById(id);

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const muted = (text) => Object.assign(element("span", text), { className: "muted" });
const amount = (value) =>
  value.toLocaleString("en", value < 1 ? { maximumSignificantDigits: 2 } : { maximumFractionDigits: 1 });
const counted = (value, noun) => `${amount(value)} ${noun}${value === 1 ? "" : "s"}`;

/** Only certainty is 100%. */
function percent(share) {
  const decimals = share >= 1 ? 0 : Math.max(Math.ceil(-Math.log10(1 - share)) - 2, 1);
  return `${(100 * share).toFixed(decimals)}%`;
}

class Panel {
  constructor(model) {
    this.model = model;
    const entry = ([name, color, shape]) => element("li", this.swatch(color, shape), name);
    byId("legend").append(...model.legend.map(entry));
  }

  swatch(color, shape) {
    const svgElement = (tag, attributes) => {
      const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
      for (const name in attributes) made.setAttribute(name, attributes[name]);
      return made;
    };
    const corners = this.model.polygons[shape];
    const picture = svgElement("svg", { class: "swatch", viewBox: "-1.3 -1.3 2.6 2.6", fill: color });
    picture.append(corners ? svgElement("polygon", { points: corners }) : svgElement("circle", { r: 1.1 }));
    return picture;
  }

  groupSwatch(group) {
    return this.swatch(this.model.colors[group], this.model.shapes[group]);
  }

  showTree(tree) {
    const parts = [`${counted(tree.nodeCount, "node")} of the tree's ${amount(tree.sourceCount)}.`];
    if (tree.parent.length < tree.nodeCount) {
      parts.push(`The heaviest ${amount(tree.parent.length)} are shown.`);
    }
    if (tree.leverage.length) parts.push("Green rings: κ, and ψ* in dashes; α = κ/ψ*.");
    byId("agreement").textContent = tree.agreement;
    byId("summary").textContent = [tree.notes, ...parts, this.model.note].join(" ");
  }

  showNode(tree, node) {
    const { model } = this;
    const byClass = model.measure === "posterior";
    const verdict = byClass ? model.groups[tree.group[node]] : tree.answers[node];
    byId("verdict").replaceChildren(node || !model.isRelative ? this.groupSwatch(tree.group[node]) : "", verdict);
    byId("evidence").textContent = [
      `node ${tree.id[node]}`,
      ...(tree.rows[0] ? [counted(tree.rows[node], "row")] : []),
      `${amount(100 * tree.share[node])}% of the weight`,
    ].join(" · ");
    byId("classes").replaceChildren(...(byClass ? this.classRows(tree, tree.answers[node]) : []));
    const conditions = this.conditions(tree, node);
    byId("rule").replaceChildren(...(node ? conditions : [element("li", "all rows")]));
  }

  /** Each class's weight, and its probability after smoothing. */
  classRows({ added, addedInAll }, [total, ...pairs]) {
    const { groups } = this.model;
    const row = (...cells) => element("tr", ...cells.map((cell) => element("td", ...[cell].flat())));
    const rows = [row("", muted("weight"), muted(addedInAll ? "smoothed" : "probability"))];
    let rest = total;
    for (let at = 0; at < pairs.length; at += 2) {
      const [group, weight] = pairs.slice(at, at + 2);
      const share = (weight + (added[group] ?? added[0])) / (total + addedInAll);
      rows.push(row([this.groupSwatch(group), groups[group]], amount(weight), percent(share)));
      rest -= weight;
    }
    if (rest > 1e-5 * total) rows.push(row(muted("other classes"), amount(rest), ""));
    return rows;
  }

  conditions(tree, node) {
    const { conditions, names, phrases } = this.model;
    const path = [];
    for (let v = node; v > 0; v = tree.parent[v]) path.push(v);
    const changes = path.reverse().flatMap((v) => tree.changes[v].map((one) => conditions[one]));
    // A later condition on a column has the earlier ones merged in.
    const byColumn = new Map(changes.map((condition) => [condition[0], condition]));
    return [...byColumn.values()].map(([column, missing, before, ...after]) => {
      const name = element("b", names[column]);
      return element("li", phrases[before], name, ...after.map((piece) => phrases[piece]), " ", missing ? muted("or missing") : "");
    });
  }
}

// The parts of the nightly page that need a script. Names come from users, so they are only ever
// set as text.
"use strict";

const { nights, series, curves } = JSON.parse(document.getElementById("data").textContent);
for (const each of series) {
  let units = 0;
  each.values = each.values.map((difference) => (difference === null ? null : (units += difference)));
}
const byId = (id) => document.getElementById(id);
const colours = ["#3b82d6", "#e0761b", "#1fa187", "#d6457c", "#8b6fd9", "#a08a12", "#22a3c4", "#8a8f99"];
const facets = ["kernel", "dtype", "arch", "job", "metric"];
const maxRows = 300;
const lastNight = nights.length - 1;
const byHarm = [...series].sort((a, b) => a.rank - b.rank);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function fillTable(table, heads, rows) {
  const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));
  const rest = rows.length > maxRows ? [[`and ${rows.length - maxRows} more: narrow the filter`]] : [];
  table.replaceChildren(
    element("thead", {}, row("th", heads)),
    element("tbody", {}, ...[...rows.slice(0, maxRows), ...rest].map((cells) => row("td", cells))),
  );
}

function valueAt(each, night) {
  const units = each.values[night - each.first];
  return units == null ? null : units * each.unit;
}

function valueText(each, value) {
  const short = (number) => String(Number(number.toPrecision(4)));
  if (value === null) return "";
  if (each.metric === "error") return `${short(100 * value)}%`;
  if (each.metric !== "time") return String(Number(value.toPrecision(5)));
  const [scale, unit] = [[1, "s"], [1e3, "ms"], [1e6, "µs"]].find(([by]) => value * by >= 1) ?? [1e9, "ns"];
  return `${short(value * scale)} ${unit}`;
}

const stateAt = (each, night) => 
  each.verdicts[night] ?? (each.values.length ? valueText(each, valueAt(each, night)) : "no failure");
const percentText = (share) => `${share > 0 ? "+" : ""}${Number((100 * share).toPrecision(3))}%`;
const nightText = (night) => `${nights[night].day} · ${nights[night].commit} ${nights[night].subject}`;

function newChart(canvas, scales, tooltip) {
  const chart = new Chart(canvas, {
    type: "line",
    data: { datasets: [] },
    options: {
      animation: false,
      maintainAspectRatio: false,
      parsing: false,
      spanGaps: true,
      interaction: { mode: "nearest", intersect: false },
      elements: { line: { borderWidth: 1.6 }, point: { radius: 0, hoverRadius: 5 } },
      plugins: { legend: { position: "bottom", labels: { boxWidth: 12 } }, tooltip: { callbacks: tooltip } },
      scales,
    },
  });
  const paint = () => {
    const ink = getComputedStyle(document.body).getPropertyValue("--dim");
    chart.options.color = ink;
    for (const scale of Object.values(chart.options.scales)) {
      scale.ticks.color = scale.title.color = ink;
      scale.grid.color = "#8882";
    }
    chart.update();
  };
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paint);
  paint();
  return chart;
}

class Explorer {
  plotted = [];
  boxes = new Map();
  range = [0, lastNight];
  cursor = lastNight;

  constructor() {
    const canvas = byId("trend");
    const day = (night) => nights[night]?.day;
    this.chart = newChart(
      canvas,
      {
        x: { type: "linear", ticks: { precision: 0, maxRotation: 0, autoSkipPadding: 20, callback: day } },
        y: { grace: "5%", title: { display: true }, ticks: { callback: (value) => this.tickText(value) } },
      },
      {
        title: ([point]) => `${day(point.raw.x)} · ${nights[point.raw.x].commit}`,
        label: (point) => this.describe(point),
      },
    );
    for (const facet of facets) {
      const values = [...new Set(series.map((each) => each[facet]))].filter(Boolean).sort();
      byId(facet).append(...values.map((value) => element("option", { value }, value)));
      byId(facet).parentNode.hidden = values.length === 0;
    }
    byId("filters").addEventListener("input", () => this.show(this.matching()));
    byId("zoom-in").addEventListener("click", () => this.zoomBy(0.5));
    byId("zoom-out").addEventListener("click", () => this.zoomBy(2));
    byId("zoom-all").addEventListener("click", () => this.zoomTo(0, lastNight));
    canvas.addEventListener("keydown", (event) => this.press(event));
    this.listenForDrags(canvas);
  }

  matching() {
    const words = byId("search").value.toLowerCase().split(/\s+/);
    return byHarm.filter(
      (each) =>
        facets.every((facet) => [each[facet], ""].includes(byId(facet).value)) &&
        words.every((word) => each.title.toLowerCase().includes(word)),
    );
  }

  show(listed) {
    const drawable = listed.filter((each) => each.values.length > 0);
    const alike = drawable.filter((each) => each.metric === drawable[0].metric && each.rank === drawable[0].rank);
    this.plotted = alike.slice(0, colours.length);
    const row = (each) => {
      const box = element("input", { type: "checkbox", checked: this.plotted.includes(each), disabled: !each.values.length });
      this.boxes.set(each, box);
      box.addEventListener("change", () => {
        this.plotted = box.checked ? [...this.plotted, each] : this.plotted.filter((other) => other !== each);
        this.draw();
      });
      const standing = element("span", { className: each.standing === "pass" ? "dim" : "worse" }, each.standing);
      return [element("label", {}, box, " ", each.title), valueText(each, valueAt(each, lastNight)), standing, each.detail];
    };
    fillTable(byId("listed"), [`${listed.length} series`, "last night", "state", "worst case"], listed.map(row));
    this.draw();
    byId("listed").dispatchEvent(new CustomEvent("listed", { detail: listed }));
  }

  // Series of other kinds or sizes share an axis only as changes from their own usual level.
  draw() {
    const usual = (each) => {
      const start = each.values.filter((units) => units !== null).slice(0, 9).sort((a, b) => a - b);
      return start[start.length >> 1] * each.unit;
    };
    byId("trend").closest(".card").hidden = this.plotted.length === 0;
    // A phone has no room for a legend, and the list's boxes have the same colours.
    this.chart.options.plugins.legend.display = innerWidth > 600;
    for (const [each, box] of this.boxes) box.style.accentColor = colours[this.plotted.indexOf(each) % colours.length] ?? "";
    const levels = this.plotted.map(usual);
    const kinds = new Set(this.plotted.map((each) => each.metric));
    this.isRelative =
      !levels.includes(0) && (kinds.size > 1 || (!kinds.has("error") && Math.max(...levels) > 1.5 * Math.min(...levels)));
    this.chart.options.scales.y.title.text = this.isRelative ? "change from the first nights" : (this.plotted[0]?.measure ?? "");
    this.chart.data.datasets = this.plotted.map((each, place) => {
      const height = (value) => (this.isRelative ? (value - levels[place]) / Math.abs(levels[place]) : value);
      const data = nights.flatMap((_, x) => (valueAt(each, x) === null ? [] : [{ x, y: height(valueAt(each, x)) }]));
      const colour = colours[place % colours.length];
      const isMarked = ({ raw }) => raw && (raw.x in each.verdicts || each.changes.includes(raw.x));
      return {
        label: each.title.slice(0, 70),
        data,
        borderColor: colour,
        backgroundColor: colour,
        pointRadius: (point) => (isMarked(point) ? 5 : data.length < 3 ? 3 : 0),
        pointStyle: ({ raw }) => (raw?.x in each.verdicts ? "triangle" : "circle"),
      };
    });
    this.zoomTo(...this.range);
  }

  tickText(value) {
    return this.isRelative || !this.plotted.length ? percentText(value) : valueText(this.plotted[0], value);
  }

  describe({ datasetIndex, raw }) {
    const each = this.plotted[datasetIndex];
    const text = `${each.title}: ${valueText(each, valueAt(each, raw.x))} ${each.verdicts[raw.x] ?? ""}`;
    this.cursor = raw.x;
    byId("readout").textContent = `${nightText(raw.x)} — ${text}`;
    return text.slice(-80);
  }

  zoomTo(from, to) {
    const width = Math.min(Math.max(Math.round(to - from), 2), lastNight);
    const first = Math.min(Math.max(Math.round(from), 0), lastNight - width);
    this.range = [first, first + width];
    Object.assign(this.chart.options.scales.x, { min: first, max: first + width });
    this.chart.update();
    byId("range").textContent = `${nights[first].day} to ${nights[first + width].day}`;
  }

  zoomBy(factor) {
    const [from, to] = this.range.map((night) => this.cursor + (night - this.cursor) * factor);
    this.zoomTo(from, to);
  }

  press(event) {
    const move = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    const factor = { "+": 0.5, "=": 0.5, "-": 2 }[event.key];
    if (factor) this.zoomBy(factor);
    if (!move) return;
    event.preventDefault();
    const night = Math.min(Math.max(this.cursor + move, 0), lastNight);
    const beyond = night - Math.min(Math.max(night, this.range[0]), this.range[1]);
    this.zoomTo(...this.range.map((end) => end + beyond));
    const points = this.chart.data.datasets
      .map(({ data }, datasetIndex) => ({ datasetIndex, index: data.findIndex(({ x }) => x === night) }))
      .filter(({ index }) => index >= 0);
    this.chart.setActiveElements(points);
    this.chart.tooltip.setActiveElements(points, { x: 0, y: 0 });
    this.chart.update();
    this.cursor = night;
    byId("readout").textContent =
      `${nightText(night)} — ${this.plotted.map((each) => `${each.title}: ${stateAt(each, night)}`).join("; ")}`;
  }

  listenForDrags(canvas) {
    const band = byId("selection");
    let start = null;
    canvas.addEventListener("pointerdown", (event) => (start = event.offsetX));
    canvas.addEventListener("pointermove", (event) => {
      band.hidden = start === null;
      band.style.left = `${Math.min(start, event.offsetX)}px`;
      band.style.width = `${Math.abs(event.offsetX - start)}px`;
    });
    for (const name of ["pointerup", "pointerleave", "pointercancel"]) {
      canvas.addEventListener(name, (event) => {
        if (name !== "pointercancel" && start !== null && Math.abs(event.offsetX - start) > 10) {
          const ends = [start, event.offsetX].map((x) => this.chart.scales.x.getValueForPixel(x));
          this.zoomTo(Math.min(...ends), Math.max(...ends));
        }
        start = null;
        band.hidden = true;
      });
    }
  }
}

class Comparison {
  listed = series;

  constructor() {
    for (const [id, night] of [["from", Math.max(lastNight - 1, 0)], ["to", lastNight]]) {
      byId(id).append(...nights.map((each, value) => element("option", { value }, `${each.day} ${each.commit}`)).reverse());
      byId(id).value = night;
    }
    byId("curve-job").append(...Object.keys(curves).map((value) => element("option", { value }, value)));
    byId("curves").hidden = Object.keys(curves).length === 0;
    this.chart = newChart(
      byId("losses"),
      { x: { type: "linear", title: { display: true, text: "step" } }, y: { title: { display: true } } },
      { title: ([point]) => `step ${point.raw.x}`, label: (point) => `${point.dataset.label}: ${Number(point.raw.y.toPrecision(5))}` },
    );
    byId("compare").addEventListener("input", () => this.update());
    byId("listed").addEventListener("listed", ({ detail }) => {
      this.listed = detail;
      this.update();
    });
  }

  update() {
    const [from, to] = ["from", "to"].map((id) => Number(byId(id).value));
    const rows = this.listed.flatMap((each) => {
      const [before, after] = [from, to].map((night) => valueAt(each, night));
      const share = before && after !== null ? (after - before) / Math.abs(before) : 0;
      const [was, is] = [from, to].map((night) => stateAt(each, night));
      const tone = share * (each.metric === "score" ? -1 : 1) > 0 ? "worse" : "better";
      const change = element("span", { className: Math.abs(share) < 0.02 ? "dim" : tone }, share ? percentText(share) : "");
      const weight = each.verdicts[from] === each.verdicts[to] ? Math.abs(share) : Number.MAX_VALUE;
      return was === is ? [] : [{ weight, cells: [each.title, was || "—", is || "—", change] }];
    });
    rows.sort((a, b) => b.weight - a.weight);
    fillTable(byId("differences"), [`${rows.length} differ`, nights[from].day, nights[to].day, "change"], rows.map(({ cells }) => cells));
    this.drawCurves(from, to);
  }

  drawCurves(from, to) {
    const own = curves[byId("curve-job").value] ?? {};
    const kept = Object.keys(own).map(Number);
    const between = kept.filter((night) => (night - from) * (night - to) < 0);
    const shown = [...new Set([from, to, ...(between.length ? between : kept).slice(-6)])].filter((night) => night in own);
    const base = byId("curve-gap").checked ? new Map(own[from] ?? []) : null;
    this.chart.options.scales.y.title.text = base ? `loss minus that of ${nights[from].day}` : "loss";
    this.chart.data.datasets = shown.map((night) => {
      const colour = { [from]: colours[0], [to]: colours[1] }[night] ?? "#8887";
      const points = own[night].filter(([x, y]) => y !== null && (!base || base.get(x) != null));
      return {
        label: nights[night].day,
        data: points.map(([x, y]) => ({ x, y: y - (base?.get(x) ?? 0) })),
        borderColor: colour,
        backgroundColor: colour,
      };
    });
    this.chart.update();
    const lacking = [from, to].filter((night) => !(night in own)).map((night) => nights[night].day);
    byId("curve-note").textContent = lacking.length ? `The page has no curve of ${lacking.join(" or ")}.` : "";
  }
}

for (const command of document.querySelectorAll(".command")) {
  const text = command.querySelector("pre");
  const button = element("button", {}, "Copy");
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(text);
    // A page that is served over plain HTTP has no clipboard, and the text is then left selected.
    const isCopied = await navigator.clipboard?.writeText(text.textContent).then(() => true, () => false);
    button.textContent = isCopied ? "Copied" : "Press Ctrl+C";
  });
  command.append(button);
}

if (typeof Chart !== "undefined") {
  for (const part of document.querySelectorAll(".scripted")) part.hidden = false;
  const explorer = new Explorer();
  new Comparison();
  const placesIn = (link) => link.dataset.series.split(",").map((place) => series[place]);
  explorer.show(byHarm);
  byId("show-all").addEventListener("click", () => explorer.show(byHarm));
  for (const link of document.querySelectorAll("[data-series]")) {
    link.addEventListener("click", () => {
      byId("filters").reset();
      for (const id of ["from", "to"]) byId(id).value = link.dataset[id] ?? byId(id).value;
      const job = placesIn(link)[0].job;
      if (Object.hasOwn(curves, job)) byId("curve-job").value = job;
      explorer.show(placesIn(link));
    });
  }
}

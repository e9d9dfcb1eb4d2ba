// Draws the plots that plots.py has packed, and shows one part of each choice.
async function unpacked(id) {
  const packed = await fetch("data:;base64," + document.getElementById(id).textContent);
  return new Response(packed.body.pipeThrough(new DecompressionStream("gzip"))).text();
}

const library = document.createElement("script");
library.textContent = await unpacked("library");
document.head.append(library);
const [arrays, plots] = (await unpacked("data")).split("\n");
const stored = JSON.parse(arrays);
const specs = JSON.parse(plots, (_, x) => (x?.array >= 0 ? { ...stored[x.array] } : x));

const axis = { gridcolor: "#e8ebee", zerolinecolor: "#d0d6dc", nticks: 7, minorloglabels: "complete", title: { standoff: 4 } };
const template = {
  layout: {
    xaxis: axis,
    yaxis: axis,
    showlegend: false,
    font: { family: "system-ui, sans-serif", size: 11, color: "#39424c" },
    margin: { l: 48, r: 10, t: 4, b: 36 },
    modebar: { bgcolor: "#ffffffcc", color: "#9aa3ad", activecolor: "#1f6fb5" },
    // A finger must be able to scroll past a plot, so there it zooms by the buttons.
    dragmode: matchMedia("(pointer: coarse)").matches ? false : "zoom",
  },
};
const config = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  doubleClick: "autosize",
  modeBarButtons: [["zoom2d", "pan2d", "zoomIn2d", "zoomOut2d", "autoScale2d", "toImage"]],
};
const drawn = (figure) => figure.querySelectorAll(".js-plotly-plot");

function follow(plot) {
  for (const other of drawn(plot.closest("figure"))) {
    const range = plot.layout.xaxis.range;
    if (String(other.layout.xaxis.range) !== String(range)) {
      Plotly.update(other, {}, { "xaxis.range": [...range] });
    }
  }
}

async function draw() {
  const waiting = () => [...document.querySelectorAll(".plot:empty")].find((x) => x.offsetParent);
  for (let plot; (plot = waiting()); ) {
    const { data, layout } = specs[plot.dataset.number];
    await Plotly.newPlot(plot, data, { template, ...layout }, config);
    if (plot.closest(".linked")) plot.on("plotly_relayout", () => follow(plot));
    await new Promise(setTimeout); // The page stays usable meanwhile.
  }
  document.body.dataset.drawn = "";
}

for (const select of document.querySelectorAll("select")) {
  select.onchange = () => {
    const parts = select.closest(".choice").querySelectorAll(":scope > section");
    parts.forEach((part, index) => (part.hidden = index !== select.selectedIndex));
    drawn(parts[select.selectedIndex]).forEach((plot) => Plotly.Plots.resize(plot));
    delete document.body.dataset.drawn;
    draw();
  };
}
for (const box of document.querySelectorAll(".legend input")) {
  box.onchange = () => {
    for (const plot of drawn(box.closest("figure"))) {
      const named = plot.data.flatMap((trace, index) => (trace.meta[0] === box.name ? [index] : []));
      if (named.length) Plotly.restyle(plot, { visible: box.checked }, named);
    }
  };
}
draw();

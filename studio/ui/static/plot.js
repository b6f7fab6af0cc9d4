// One persistent plot, updated in place: gr.Plot remounts at each new figure and so loses the zoom.

let plotlyLoaded;

async function drawPlot(box) {
  if (box.drawn === box.dataset.plot) return;
  plotlyLoaded ??= new Promise((resolve, reject) => {
    document.head.append(Object.assign(document.createElement("script"), { src: "/diptych/plotly.js", onload: resolve, onerror: reject }));
  });
  await plotlyLoaded;
  box.drawn = box.dataset.plot;
  const lines = JSON.parse(box.drawn);
  const colour = (name) => getComputedStyle(box).getPropertyValue(name).trim();
  const axis = { gridcolor: colour("--line"), zeroline: false, automargin: true };
  // Plotly reads some HTML in a name, and a class's name is the user's text.
  const plain = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  const compared = lines.series?.map((one, index) => ({
    mode: one.x.length > 30 ? "lines" : "lines+markers",
    ...one,
    name: plain(one.name),
    line: { color: colour(`--series-${index % 6}`), width: 2, dash: ["solid", "dot", "dash"][Math.floor(index / 6) % 3] },
    marker: { color: colour(`--series-${index % 6}`), size: one.mode === "markers" ? 7 : 5 },
    ...(one.guide && { line: { color: colour("--faint"), width: 1, dash: "dot" }, hoverinfo: "skip" }),
  }));
  const [across, up] = lines.axes ?? ["Step", ""];
  const traces = compared ?? [
    { ...lines.raw, name: "Loss", mode: "lines", line: { color: colour("--faint"), width: 1 }, opacity: 0.6 },
    { ...lines.smoothed, name: "Smoothed", mode: "lines", line: { color: colour("--text"), width: 2 } },
    { ...lines.validation, name: "Held out", mode: "lines+markers", line: { color: colour("--accent"), width: 2.5 } },
  ];
  const empty = traces.every((trace) => !trace.x.length);
  const layout = {
    uirevision: `${lines.run} ${empty}`,
    margin: { l: 10, r: 10, t: 30, b: 10 },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    font: { color: colour("--muted"), family: "system-ui, sans-serif", size: 12 },
    legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    showlegend: true,
    shapes: (lines.marks ?? []).map(([step, text]) => ({
      type: "line", x0: step, x1: step, yref: "paper", y0: 0, y1: 1,
      line: { color: colour("--faint"), width: 1, dash: "dot" },
      label: { text: ` ${text}`, textangle: 0, textposition: "start", xanchor: "left", yanchor: "bottom", font: { size: 11 } },
    })),
    hovermode: "x",
    modebar: { bgcolor: "transparent", color: colour("--faint"), activecolor: colour("--accent") },
    xaxis: { ...axis, title: { text: across, standoff: 4 }, autorangeoptions: { include: [0, lines.steps] }, ...(empty && { range: [0, lines.steps] }) },
    // Compared runs differ by little beside their first fall, which a linear axis would hide.
    yaxis: lines.log ? { ...axis, type: "log", tickformat: ".3~r" } : { ...axis, title: { text: up }, rangemode: "tozero" },
  };
  const buttons = [["zoom2d", "pan2d", "autoScale2d"]];
  await window.Plotly.react(box, traces, layout, { responsive: true, displaylogo: false, modeBarButtons: buttons });
}

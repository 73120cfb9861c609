"use strict";
// Everything from the logs is set as text, never as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const OPTIONS = { displayModeBar: false, responsive: true };
const ROWS_AT_FIRST = 15;
const ROWS_MORE = 100;
const find = (selector) => document.querySelector(selector);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const cell = (words, ...children) => element("td", { className: words ? "words" : "" }, ...children);
const tag = (kind, text) => text && element("span", { className: `tag ${kind}` }, text);
const tags = (run) => [tag("lost", run.lost && "would be lost"), tag("loop", run.loop), tag("", run.stop)];

const COLUMNS = [
  { name: "Run", key: "id", words: true, show: (run) => [element("button", {}, run.id)] },
  { name: "Cost", key: "spend", show: (run) => [run.spend_text] },
  { name: "Steps", key: "steps", show: (run) => [run.steps.toLocaleString("en")] },
  { name: "Time", key: "seconds", show: (run) => [run.time_text] },
  { name: "Result", key: "result", words: true, show: (run) => [tag(run.result, run.result)] },
  { name: "What happened", key: "stop", words: true, show: tags },
];
const FILTERS = {
  All: () => true,
  Lost: (run) => run.lost,
  Looped: (run) => run.loop,
  Stopped: (run) => run.stop,
  Unresolved: (run) => run.result === "unresolved",
  Resolved: (run) => run.result === "resolved",
};

function listRuns(runs) {
  const columns = COLUMNS.filter(({ key }) => runs.some((run) => run[key] || (key === "stop" && run.loop)));
  const view = { filter: "All", key: "spend", descending: true, rows: ROWS_AT_FIRST };
  const change = (changes) => () => draw(Object.assign(view, { rows: ROWS_AT_FIRST }, changes()));

  const filters = Object.entries(FILTERS)
    .map(([name, holds]) => [name, runs.filter(holds).length])
    .filter(([, count]) => count)
    .map(([name, count]) => element("button", { name, onclick: change(() => ({ filter: name })) }, `${name} ${count}`));
  const heads = columns.map(({ name, key, words }) => {
    const onclick = change(() => ({ key, descending: view.key !== key || !view.descending }));
    return element("th", { scope: "col", className: words ? "words" : "" }, element("button", { onclick }, name));
  });

  function draw({ filter, key, descending, rows }) {
    const query = find("#search").value.trim().toLowerCase();
    const matching = runs
      .filter((run) => FILTERS[filter](run) && `${run.id} ${run.task}`.toLowerCase().includes(query))
      .sort((a, b) => (descending ? -1 : 1) * compare(a[key], b[key]));
    const row = (run) =>
      element("tr", { onclick: () => openRun(run) }, ...columns.map(({ words, show }) => cell(words, ...show(run))));
    find("#runs tbody").replaceChildren(...matching.slice(0, rows).map(row));
    find("#shown").textContent = `Showing ${Math.min(rows, matching.length)} of ${matching.length}`;
    find("#more").hidden = rows >= matching.length;
    filters.forEach((button) => (button.ariaPressed = button.name === filter));
    heads.forEach((head, index) => {
      head.ariaSort = columns[index].key !== key ? null : descending ? "descending" : "ascending";
    });
  }

  find("#filters").append(...filters);
  find("#runs thead tr").append(...heads);
  find("#search").oninput = change(() => ({}));
  find("#more").onclick = change(() => ({ rows: view.rows + ROWS_MORE }));
  draw(view);
}

function compare(a, b) {
  return typeof a === "number" ? a - b : (a ?? "").localeCompare(b ?? "", "en", { numeric: true });
}

function openRun(run) {
  const { steps, spend, novelty, marks, columns, words, rows, texts } = run.timeline;
  find("#run-name").textContent = run.id;
  const facts = [run.task !== run.id && `Task ${run.task}`, `${run.steps} step${run.steps === 1 ? "" : "s"}`, run.spend_text, run.time_text];
  find("#run-facts").replaceChildren(
    element("span", {}, `${facts.filter(Boolean).join(" · ")} `, tag(run.result, run.result), ...tags(run)),
  );
  const heads = columns.map((name, index) => element("th", { className: words.includes(index) ? "words" : "" }, name));
  find("#timeline thead").replaceChildren(element("tr", {}, ...heads));
  const body = element("tbody");
  const marked = new Set(marks.filter(([, kind]) => kind !== "incomplete").map(([step]) => step));
  rows.forEach((row, index) => {
    const cells = row.map((text, column) => cell(words.includes(column), text));
    body.append(element("tr", { className: marked.has(steps[index]) ? "acted" : "" }, ...cells));
    for (const [name, text] of texts[index] ?? []) {
      const whole = element("td", { colSpan: columns.length }, element("b", {}, `${name} `), text);
      body.append(element("tr", { className: "text" }, whole));
    }
  });
  find("#timeline tbody").replaceWith(body);
  find("#timeline").showModal();

  const look = structuredClone(data.timeline);
  const [before, after] = run.estimated ? look.estimated : look.measured;
  const paid = steps.filter((step) => step <= (run.stopped_after ?? Infinity)).length;
  const bars = [
    { ...before, x: steps.slice(0, paid), y: spend.slice(0, paid) },
    { ...after, x: steps.slice(paid), y: spend.slice(paid) },
  ];
  const events = Object.entries(look.marks).map(([kind, trace]) => {
    const x = marks.filter((mark) => mark[1] === kind).map(([step]) => step);
    return { ...trace, x, y: x.map(() => (kind === "nudge" || kind === "stop" ? 0 : 1)) };
  });
  look.layout.xaxis.range = [steps[0] - 0.6, steps.at(-1) + 0.6];
  if (steps.length <= 10) look.layout.xaxis.dtick = 1;
  const traces = [...bars, { ...look.novelty, x: steps, y: novelty }, ...events].filter((trace) => trace.x.length);
  Plotly.newPlot("run-plot", traces, look.layout, OPTIONS);
}

if (data.runs) listRuns(data.runs);
const drawn = [...document.querySelectorAll(".plot")].map((place, index) =>
  Plotly.newPlot(place, data.charts[index].data, data.charts[index].layout, OPTIONS),
);
Promise.all(drawn).then(() => (document.body.dataset.drawn = "all"));

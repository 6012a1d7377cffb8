// Users' text reaches the page through textContent only.
const { figures, details } = JSON.parse(document.getElementById("data").textContent);
const dialog = document.querySelector("dialog");
const tip = document.getElementById("tip");

function add(parent, tag, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

// The examples behind a transfer.

const COLUMNS = ["Row", "Question", "Accepted", "Zero-shot", "After transfer"];
const findCell = (source, target) => details.find((one) => one.source === source && one.target === target);

function openCell(cell) {
  const body = dialog.querySelector("div");
  body.replaceChildren();
  add(body, "h2", `${cell.source} to ${cell.target}`);
  for (const fact of cell.facts) add(body, "p", fact);
  for (const { title, note, rows } of cell.lists) {
    add(body, "h3", title);
    if (note) add(body, "p", note).className = "caption";
    if (!rows.length) continue;
    const table = add(body, "table");
    const header = add(add(table, "thead"), "tr");
    for (const name of COLUMNS) add(header, "th", name);
    for (const row of rows) {
      const line = add(table, "tr");
      row.forEach((text, column) => { add(line, "td", text).dataset.label = COLUMNS[column]; });
    }
  }
  tip.hidden = true;
  dialog.showModal();
  dialog.scrollTop = 0;
}

for (const button of document.querySelectorAll("button.open")) {
  button.addEventListener("click", () => openCell(findCell(...JSON.parse(button.dataset.pair))));
}

// One tooltip serves figures and daggers, for a pointer, a finger and the keyboard.

let byFinger = false;
for (const type of ["pointerover", "pointerdown"]) {
  addEventListener(type, (event) => { byFinger = event.pointerType === "touch"; }, true);
}
addEventListener("pointerdown", (event) => { if (!tip.contains(event.target)) tip.hidden = true; });
addEventListener("keydown", (event) => { if (event.key === "Escape") tip.hidden = true; });

function showTip(lines, x, y, cell) {
  tip.replaceChildren();
  for (const line of lines) add(tip, "p", line);
  if (cell) add(tip, "button", "Show more").addEventListener("click", () => openCell(cell));
  tip.style.left = "0";
  tip.hidden = false;
  const left = Math.min(x + 12, document.documentElement.clientWidth - tip.offsetWidth - 8);
  const top = y + 16 + tip.offsetHeight < innerHeight ? y + 16 : y - 16 - tip.offsetHeight;
  tip.style.left = `${scrollX + left}px`;
  tip.style.top = `${scrollY + top}px`;
}

for (const mark of document.querySelectorAll("button.mark")) {
  const reason = mark.title;
  mark.ariaLabel = reason;
  mark.removeAttribute("title");
  for (const type of ["mouseenter", "focus", "click"]) {
    mark.addEventListener(type, () => {
      const { x, y } = mark.getBoundingClientRect();
      showTip([reason], x, y + 6);
    });
  }
  for (const type of ["mouseleave", "blur"]) mark.addEventListener(type, () => { tip.hidden = true; });
}

// A table that goes on beyond its frame says so. Its names and headings stay put, so a cell that
// gets the focus must be scrolled clear of them.

const frames = new ResizeObserver((entries) => {
  for (const { target } of entries) {
    const scrolls = target.scrollWidth > target.clientWidth + 1;
    target.classList.toggle("scrolls", scrolls);
    target.parentNode.querySelector(".swipe").hidden = !scrolls;
    const names = [...target.querySelectorAll("thead .name")].reduce((sum, name) => sum + name.offsetWidth, 0);
    target.style.scrollPadding = `${target.querySelector("thead").offsetHeight}px 0 0 ${names}px`;
  }
});
for (const frame of document.querySelectorAll(".wide")) {
  frames.observe(frame);
  frame.addEventListener("focusin", ({ target }) => {
    if (target.matches(":focus-visible")) target.closest("td")?.scrollIntoView({ block: "nearest", inline: "nearest" });
  });
}

// Figures. The full form is always drawn, since it is the one that is printed and saved.

async function draw(name, form) {
  const { spec, narrow } = figures[name];
  const lines = (values) => Object.entries(values).map(([key, value]) => `${key}: ${value}`);
  const tooltip = (_, event, item, values) => {
    if (byFinger) return;
    if (values) showTip(lines(values), event.clientX, event.clientY);
    else tip.hidden = true;
  };
  const { view } = await vegaEmbed(
    document.getElementById(name).querySelector(`.${form}`).appendChild(document.createElement("div")),
    form === "narrow" ? { ...spec, ...narrow } : spec,
    { mode: "vega-lite", renderer: "svg", actions: false, tooltip },
  );
  view.addEventListener("click", (event, item) => {
    // The comparison's second map shows another study, whose examples this page does not hold.
    const cell = name !== "comparison-b" && findCell(item?.datum?.source, item?.datum?.target);
    if (byFinger && item?.tooltip) showTip(lines(item.tooltip), event.clientX, event.clientY, cell);
    else if (cell) openCell(cell);
  });
  return view;
}

async function save(view, name, ending) {
  const blob = ending === "svg"
    ? new Blob([(await view.toSVG()).replace(/[\0-\x08\v\f\x0e-\x1f\ufffe\uffff]/g, "?")], { type: "image/svg+xml" }) // XML has no such characters.
    : await new Promise(async (done) => (await view.toCanvas(2)).toBlob(done));
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(blob), download: `${name}.${ending}` }).click();
}

const names = Object.keys(figures);
const views = Object.fromEntries(names.map((name) => [name, draw(name, "full")]));
for (const button of document.querySelectorAll("[data-figure] button")) {
  const name = button.parentNode.dataset.figure;
  button.addEventListener("click", async () => save(await views[name], name, button.textContent.toLowerCase()));
}

const phone = matchMedia("screen and (max-width: 48rem)");
let narrowViews;
async function drawForScreen() {
  if (phone.matches) narrowViews ??= names.map((name) => draw(name, "narrow"));
  await Promise.all([...Object.values(views), ...(narrowViews ?? [])]);
  document.body.dataset.drawn = narrowViews ? "narrow" : "full";
}
phone.addEventListener("change", drawForScreen);
drawForScreen();

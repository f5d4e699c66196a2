// Keys, the theme, and the links between a page's parts.

const explorers = [...document.querySelectorAll(".cases")].map((section) => new Explorer(section));

function switchTheme() {
  const root = document.documentElement;
  const now = root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  root.dataset.theme = now === "dark" ? "light" : "dark";
  try { sessionStorage.theme = root.dataset.theme; } catch { /* a sandboxed frame has no storage */ }
}
try { if (sessionStorage.theme) document.documentElement.dataset.theme = sessionStorage.theme; } catch { /* as above */ }
document.getElementById("theme").addEventListener("click", switchTheme);

document.addEventListener("click", ({ target }) => {
  const link = target.closest("[data-slice], [data-case]");
  if (link) explorers.find((e) => link.closest(".suite").contains(e.section))?.reveal(link.dataset);
});

const MOVES = { j: 1, k: -1 };
const MOVES_IN_TABLE = { ArrowDown: 1, ArrowUp: -1, PageDown: 9, PageUp: -9, End: Infinity, Home: -Infinity };

document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const explorer =
    explorers.find((e) => e.section.contains(target)) ??
    explorers.find((e) => e.section.getBoundingClientRect().bottom > 0) ??
    explorers.at(-1);
  const typing = target.matches("input, select");
  const steps = (target === explorer?.scroller && MOVES_IN_TABLE[key]) || (!typing && MOVES[key]);
  if (key === "t" && !typing) switchTheme();
  else if (!explorer) return;
  else if (key === "/" && !typing) explorer.search.focus();
  else if (target === explorer.search && (key === "Enter" || key === "ArrowDown")) explorer.scroller.focus();
  else if (steps) {
    explorer.scroller.focus();
    explorer.move(steps);
  } else return;
  event.preventDefault();
});

// In the viewer, a part that names its own address is kept up to date.
const REFRESH_MS = 3000;
for (const part of document.querySelectorAll("[data-live]")) {
  let shown;
  setInterval(async () => {
    const reply = await fetch(part.dataset.live).catch(() => null);
    part.classList.toggle("stale", !reply?.ok);
    const page = reply?.ok ? await reply.text() : shown;
    if (page === shown) return;
    const name = (gate) => gate.closest(".family").querySelector("h3").textContent + gate.querySelector(".name").textContent;
    const open = new Set([...part.querySelectorAll(".gate[open]")].map(name));
    fill(part, [...new DOMParser().parseFromString(page, "text/html").body.children]);
    for (const gate of part.querySelectorAll(".gate")) gate.open ||= open.has(name(gate));
    shown = page;
  }, REFRESH_MS);
}

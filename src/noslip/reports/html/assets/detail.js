// One case: its input, and the baseline's answer beside this run's.

const ANSWER_EFFORT = 4e6, STEP_EFFORT = 1e5; // of a diff; a trace may have hundreds of steps

function caseDetail(data, row, detail) {
  const header = h("header", null,
    h("h3", null, visible(row.id)),
    h(`span.status.${row.status}`, null, row.status),
    row.slice != null && h("small", null, visible(row.slice)),
    row.quarantined && h("small", null, "quarantined as flaky, so not gated"),
    data.rerun && rerunCommand(`${data.rerun} ${shellWord(row.id)}`));
  if (!detail) {
    return [header, h("p.empty", null,
      "To stay quick, this file holds the answers of the worst ", count(data.details.length), " cases. ",
      h("code", null, "noslip view"), " and the CSV report have them all.")];
  }
  const about = (detail.about ?? []).map(([name, value]) => [h("h4", null, name), textBlock(value)]);
  const reference = [detail.expected && [h("h4", null, "Expected"), textBlock(detail.expected)], about].flat(2);
  const question = h(".pair", null,
    h("", null, h("h4", null, "Input"), detail.input ? textBlock(detail.input) : absent("Not stored.")),
    reference.some(Boolean) && h("", null, reference));
  return [header, question, answerPair(data, detail)];
}

const shellWord = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${visible(text).replaceAll("'", `'"'"'`)}'`);
const absent = (text) => h("p.absent", null, text);

function rerunCommand(command) {
  const code = h("code", null, command);
  async function copy({ target }) {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(command);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected"; // a page on plain HTTP has no clipboard
    }
  }
  return h(".rerun", null, code, h("button.control", { type: "button", onclick: copy }, "Copy"));
}

// JSON is laid out on lines without parsing its numbers, which would round long ones.
function readable(text) {
  if (!/^[[{]/.test(text)) return null;
  try { JSON.parse(text); } catch { return null; }
  const roomy = text.length > 70;
  let depth = 0;
  const next = () => (roomy ? `\n${"  ".repeat(Math.min(depth, 20))}` : "");
  return text.replace(/"(?:[^"\\]|\\.)*"|\{\}|\[\]|[{}[\],:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return depth++, token + next();
    if (token === "}" || token === "]") return depth--, next() + token;
    if (token === ",") return `,${next() || " "}`;
    return token === ":" ? ": " : token.trim();
  });
}

function textBlock(text, content) {
  const laidOut = readable(text);
  return h(laidOut ? ".text.data" : ".text", null, content ?? laidOut ?? text);
}

// The baseline's best answer stands beside this run's worst, until another is picked.
function answerPair(data, { before = [], now = [] }) {
  const pair = h(".pair");
  const sides = [
    { title: "Baseline", run: data.baseline, answers: before, picked: before.length - 1 },
    { title: "This run", run: data.run, answers: now, picked: 0 },
  ];
  function draw() {
    const shown = sides.map((side) => side.answers[side.picked]);
    const compare = (read, effort = STEP_EFFORT) => {
      const texts = shown.map((answer) => (answer?.outcome === "scored" ? read(answer) : undefined));
      return texts.includes(undefined) ? texts : diff(...texts, effort);
    };
    const columns = sides.map((side, which) => {
      const pick = (index) => {
        side.picked = index;
        draw();
        pair.children[data.compared ? which : 0].querySelectorAll(".chip")[index].focus();
      };
      const body = shown[which]
        ? answerBody(data, shown[which], (read, effort) => compare(read, effort)[which])
        : absent(whyAbsent(data));
      return h(".side", null, sideHeader(data, side, pick), body);
    });
    fill(pair, data.compared ? columns : columns[1]);
  }
  draw();
  return pair;
}

function whyAbsent(data) {
  return data.baseline
    ? "That run has no answer to this case as it now stands."
    : "The baseline's answers are not at hand: none of its runs is stored where this report was made. " +
      "Its scores, in the table above, come from the committed baseline file.";
}

function sideHeader(data, side, pick) {
  const total = side.answers.reduce((sum, answer) => sum + answer.count, 0);
  const tabs = side.answers.map((answer, index) =>
    h("button.chip", { type: "button", "aria-pressed": index === side.picked, onclick: () => pick(index) },
      icon(answerTone(data, answer)), `${answer.count} of ${total}`));
  const usage = side.answers[side.picked]?.usage.join(" · ");
  return h("header", null,
    h("b", { title: side.run }, side.title), usage && h("small", null, usage),
    total > 1 && h(".chips", { role: "group", "aria-label": "Samples, with like answers together" }, tabs));
}

function scoreTone(data, name, value) {
  if (typeof value !== "number") return value === "unmeasured" ? "error" : "skipped";
  const [low, high] = boundsOf(data, name);
  return value >= high ? "pass" : value <= low ? "fail" : "inconclusive";
}

const boundsOf = (data, name) => data.graders.find(([grader]) => grader === name)?.[1] ?? [0, 1];

function answerTone(data, { outcome, scores = [] }) {
  if (outcome !== "scored") return outcome === "crashed" ? "fail" : "error";
  const tones = scores.map(([name, value]) => scoreTone(data, name, value));
  return ["fail", "error", "inconclusive", "pass"].find((tone) => tones.includes(tone)) ?? "skipped";
}

// `compared(read)` gives this answer's part of a text, marked against the other side's.
function answerBody(data, answer, compared) {
  const { text = "", failure, scores = [], calls = [], chunks = [], messages = [], cut } = answer;
  const grades = scores.map(([name, value, reason]) => [
    icon(scoreTone(data, name, value)),
    h("span", null, name),
    h("b", null, typeof value === "number" ? showScore(value, boundsOf(data, name)) : value.replace("_", " ")),
    h("p", null, reason),
  ]);
  const steps = calls.map(([name, args, result, error], index) =>
    h("li", null,
      h(".text.data", null, compared((a) => a.calls?.[index] && callText(a.calls[index])) ?? callText([name, args])),
      result && h(".text.data", null, compared((a) => a.calls?.[index]?.[2]) ?? result),
      error && h(".text.data.fail", null, error)));
  const passages = chunks.map(([id, score, passage], index) =>
    h("li", null,
      h(".text.data", null, id || `chunk ${index + 1}`, score != null && `  ${+score.toPrecision(3)}`),
      h(".text", null, passage)));
  const turns = messages.map(([role, content]) => h("li", null, h(".text.data", null, role), h(".text", null, content)));
  return [
    failure && [h(`p.failure.${answerTone(data, answer)}`, null, failure[0]), failure[1] && h("pre", null, failure[1])],
    text ? textBlock(text, compared((a) => readable(a.text ?? "") ?? a.text ?? "", ANSWER_EFFORT)) : !failure && absent("No text."),
    grades.length && [h("h4", null, "Graders"), h(".grades", null, grades)],
    steps.length && [h("h4", null, "Tool calls"), h("ol.steps", null, steps)],
    passages.length && [h("h4", null, "Retrieved"), h("ol.steps", null, passages)],
    turns.length && h("details", null, h("summary", null, `Conversation (${turns.length})`), h("ol.steps", null, turns)),
    cut && absent(`${count(cut)} later steps are in the .jsonl report.`),
  ];
}

const callText = ([name, args]) => `${name}(${args})`;

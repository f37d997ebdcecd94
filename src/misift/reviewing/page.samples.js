// The samples, the decisions about them, and DOM helpers. Users' strings are inserted only as text nodes.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const decisions = new Map(); // row -> { decision, newLabel, bulk, contentId }
let shownSuggestions = data.scores.suggestion; // those of the current page, which rescoring does not change
const getCategory = (column, row) => (column ? column.names[column.codes[row]] : "");
const formatCount = (count) => count.toLocaleString("en-US");
const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;
const groupRows = (pairs) => new Map([...Map.groupBy(pairs, ([key]) => key)].map(([key, members]) => [key, members.map(([, row]) => row)]));
const typicalRows = groupRows(data.typical);
const copyRows = groupRows(data.copyGroup.map((group, row) => [group, row]).filter(([group]) => group >= 0));

function getSample(row) {
  const categories = ["label", "split", "group", "verdict", "reason"].map((name) => [name, getCategory(data[name], row)]);
  return {
    ...Object.fromEntries(categories),
    id: data.id[row],
    issues: getCategory(data.issues, row).split(",").filter(Boolean),
    suggestion: getCategory(shownSuggestions, row),
    probability: data.scores.probability[row],
  };
}

// Why the export leaves a sample out; empty if it is exported. The server's answer for the saved decisions comes first.
function getExclusion(row) {
  const decision = decisions.get(row)?.decision ?? "none";
  return getCategory(data.savedExclusions ?? data.exclusions[decision], row);
}

function getSuggestedDecision(row) {
  const { suggestion, verdict, issues } = getSample(row), isRedundant = verdict === "duplicate" || issues.includes("duplicate");
  if (suggestion && !isRedundant) return { decision: "relabel", newLabel: suggestion };
  const isCleared = verdict === "mislabeled" && data.scores.probability[row] <= 0.5 && !isRedundant; // by rescoring
  return { decision: isCleared || (data.keep[row] && (verdict === "ok" || verdict === "unscored")) ? "keep" : "drop" };
}

function describeDecision(entry) {
  return entry ? { keep: "keep", drop: "drop", relabel: `use ${entry.newLabel}` }[entry.decision] : "";
}

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), typeof properties === "string" ? { className: properties } : properties);
  node.append(...children.filter(Boolean));
  return node;
}

const renderText = (value) => createElement("bdi", {}, value || "no label");

function renderFinding({ label, suggestion }) {
  return data.labels.length > 0 && createElement("div", "finding", renderText(label), suggestion && " → ", suggestion && createElement("b", {}, renderText(suggestion)));
}

function showError(message) {
  Object.assign($("error"), { textContent: message, hidden: !message });
}

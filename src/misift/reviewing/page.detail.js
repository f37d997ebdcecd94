// The panel of the current sample, and its two dialogs: zoom and the label search.
const THUMBNAIL_SIDE = 256, PREVIEW_SIDE = 768, NEIGHBOR_COUNT = 5, MAX_COPIES = 24, MAX_LABEL_MATCHES = 100;

function renderImage(row, side = THUMBNAIL_SIDE) {
  const src = data.hasImages && backend.getImageUrl(row, side);
  return data.hasImages && (src ? createElement("img", { className: "thumbnail", src, alt: data.id[row], title: data.id[row] }) : createElement("div", "thumbnail"));
}

function renderZoomable(row, side) {
  return data.hasImages && createElement("button", { className: "picture", onclick: () => openZoom(row) }, renderImage(row, side));
}

function renderStrip(title, rows, renderCaption, className = "") {
  const figures = rows.map((row) => createElement("figure", {}, renderZoomable(row), renderCaption?.(row)));
  return rows.length > 0 && createElement("div", {}, createElement("h3", {}, ...title), createElement("div", `strip ${className}`, ...figures));
}

function renderCopyCaption(row) {
  const { label, split, id } = getSample(row), isKept = !getExclusion(row);
  return createElement("figcaption", {},
    createElement("div", {}, data.labels.length > 0 && renderText(label), split && ` · ${split}`), createElement("div", "muted", renderText(id)),
    createElement("span", isKept ? "kept" : "muted", isKept ? "Kept " : "Left out "),
    !getSample(row).issues.includes("leak") && createElement("button", { onclick: () => keepOnlyCopy(row) }, "Keep only this"));
}

// Copies in a held-out split are decided separately from those in the training data.
function keepOnlyCopy(row) {
  if (data.copyGroup[row] < 0 || getSample(row).issues.includes("leak")) return;
  const copies = copyRows.get(data.copyGroup[row]).filter((other) => data.heldOut[other] === data.heldOut[row]);
  const kept = decisions.get(row)?.decision === "relabel" ? decisions.get(row) : { decision: "keep" };
  recordDecisions(copies.map((other) => [other, other === row ? kept : { decision: "drop" }]));
}

let renderedState;

function renderDetail(row) {
  const copies = copyRows.get(data.copyGroup[row]) ?? [];
  const state = JSON.stringify([row, row !== undefined && [getSample(row), getExclusion(row)], [row, ...copies].map((other) => describeDecision(decisions.get(other)))]);
  if (state === renderedState) return; // a repeated rendering would take the focus and the text selection
  renderedState = state;
  for (const button of $("actions").children) button.disabled = row === undefined;
  if (row === undefined) return $("evidence").replaceChildren(createElement("p", "muted", "No sample matches. Choose All samples, or clear the filters."));
  const sample = getSample(row), entry = decisions.get(row), percent = sample.probability >= 0.995 ? "Over 99" : Math.round(100 * sample.probability);
  const renderTypical = (label) => label && data.hasImages && renderStrip(["Typical ", createElement("b", {}, renderText(label))], (typicalRows.get(label) ?? []).filter((other) => other !== row));
  const neighbors = createElement("div", {});
  $("evidence").replaceChildren(...[
    createElement("div", data.hasImages ? "subject" : "", renderZoomable(row, PREVIEW_SIDE), createElement("div", sample.verdict,
      createElement("div", "tag", [...new Set([sample.verdict, ...sample.issues])].join(" · ")), renderFinding(sample),
      sample.probability >= 0 && createElement("p", {}, `${percent}% likely to be mislabeled`), createElement("p", "muted", sample.reason),
      createElement("p", "muted", renderText(sample.id), sample.split && ` · ${sample.split}`, sample.group && ` · ${sample.group}`),
      createElement("p", {}, entry ? "Decided: " : "Accept means: ", createElement("b", {}, renderText(describeDecision(entry ?? getSuggestedDecision(row))))),
      createElement("p", {}, getExclusion(row) ? `It is left out: ${getExclusion(row)}.` : "It is exported."),
      createElement("p", "muted", `Keys: arrows move, u undoes${data.hasImages ? ", z zooms" : ""}${copies.length ? ", c keeps only this copy" : ""}`))),
    renderStrip([`${copies.length} copies`], [...new Set([row, ...copies])].slice(0, copies.length && MAX_COPIES), renderCopyCaption, "copies"),
    createElement("div", "typical", renderTypical(sample.label), renderTypical(sample.suggestion)), neighbors,
  ].filter(Boolean));
  // Deferred, so that a held key sends no request per sample.
  setTimeout(async () => {
    const rows = neighbors.isConnected && sample.verdict !== "unreadable" ? await backend.findSimilar(row, NEIGHBOR_COUNT).catch(() => []) : [];
    neighbors.append(renderStrip(["Nearest samples"], rows, (other) => data.labels.length > 0 && renderText(getSample(other).label)) || "");
  }, data.images ? 0 : 120);
}

function openZoom(row) {
  const src = data.hasImages && backend.getImageUrl(row), image = $("zoom-image"), frame = $("zoom-frame");
  if (!src) return;
  $("zoom-dialog").showModal();
  image.onload = () => {
    $("zoom-caption").textContent = `${data.id[row]} · ${image.naturalWidth} × ${image.naturalHeight} px · + and − zoom, arrows pan`;
    image.style.width = `${Math.min(frame.clientWidth, frame.clientHeight * image.naturalWidth / image.naturalHeight)}px`;
  };
  image.src = src;
}

function zoomBy(factor) {
  const image = $("zoom-image"), frame = $("zoom-frame");
  const x = (frame.scrollLeft + frame.clientWidth / 2) / frame.scrollWidth, y = (frame.scrollTop + frame.clientHeight / 2) / frame.scrollHeight;
  image.style.width = `${Math.min(Math.max(image.clientWidth * factor, 32), 32000)}px`;
  frame.scrollTo(x * frame.scrollWidth - frame.clientWidth / 2, y * frame.scrollHeight - frame.clientHeight / 2);
}

$("zoom-in").onclick = $("zoom-image").onclick = () => zoomBy(1.5);
$("zoom-out").onclick = () => zoomBy(1 / 1.5);
$("zoom-dialog").onkeydown = (event) => {
  const factor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 }[event.key];
  if (factor) zoomBy(factor); else if (event.key === "z") $("zoom-dialog").close();
  event.stopPropagation();
};

function openLabelSearch(onChoose) {
  let matches, selected;
  const choose = (label) => { $("label-dialog").close(); onChoose(label); };
  const renderMatches = () => {
    $("label-matches").replaceChildren(...matches.map((label, index) =>
      createElement("div", { role: "option", ariaSelected: index === selected, onclick: () => choose(label) }, renderText(label))));
    $("label-matches").children[selected]?.scrollIntoView({ block: "nearest" });
  };
  $("new-label").oninput = () => {
    const text = $("new-label").value, query = text.toLowerCase(), words = query.split(/\s+/);
    const getRank = (label) => (label === text ? 0 : label.toLowerCase().startsWith(query) ? 1 : 2);
    matches = data.labels.filter((label) => words.every((word) => label.toLowerCase().includes(word)));
    [matches, selected] = [matches.sort((a, b) => getRank(a) - getRank(b)).slice(0, MAX_LABEL_MATCHES), 0];
    renderMatches();
  };
  $("new-label").onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    event.stopPropagation();
    if (step) selected = Math.max(0, Math.min(selected + step, matches.length - 1));
    else if (event.key === "Escape") $("label-dialog").close();
    else if (event.key === "Enter" && matches.length && !event.isComposing) choose(matches[selected]);
    else return;
    event.preventDefault();
    renderMatches();
  };
  $("new-label").value = "";
  $("new-label").oninput();
  $("label-dialog").showModal();
}

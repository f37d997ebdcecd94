// Where images, neighbors and decisions come from. `save` takes [row, entry] pairs; a null entry removes a decision.
function createOfflineBackend(onChange) {
  // One item per decision, named by content, so that tabs merge and a new report of the same samples finds them.
  const getKey = (row) => `misift:${JSON.stringify([data.contentId[row], getSample(row).label, data.id[row]])}`;
  const useStorage = (action) => {
    try {
      action();
    } catch {
      showError("This browser keeps no progress: save decisions.csv before you leave.");
    }
  };
  const load = () => useStorage(() => data.id.forEach((_, row) => {
    const entry = JSON.parse(localStorage.getItem(getKey(row)));
    if (entry) decisions.set(row, entry); else decisions.delete(row);
  }));
  let timer;
  addEventListener("storage", () => {
    clearTimeout(timer);
    timer = setTimeout(() => { load(); onChange(); });
  });
  return {
    start: async () => load(),
    getImageUrl: (row) => data.images[row] && `data:image/${data.images[row].startsWith("/9j/") ? "jpeg" : "png"};base64,${data.images[row]}`,
    findSimilar: async (row) => data.neighbors[row].filter((neighbor) => neighbor >= 0),
    save: (changes) => useStorage(() => {
      for (const [row, entry] of changes) {
        if (entry) localStorage.setItem(getKey(row), JSON.stringify(entry)); else localStorage.removeItem(getKey(row));
      }
    }),
    flush: async () => {},
  };
}

function createServerBackend(onChange) {
  const POLL_MILLISECONDS = 1000;
  const token = new URLSearchParams(location.search).get("token");
  const buildUrl = (path, query) => `${path}?${new URLSearchParams({ token, ...query })}`;
  const unsaved = new Map();
  let revisions = {}, queue = Promise.resolve(), isDisconnected = false;

  async function request(path, query, options) {
    const response = await fetch(buildUrl(path, query), options);
    if (!response.ok) throw new Error((await response.json()).detail);
    return response.json();
  }

  // Sends the unsaved decisions, and receives other tabs' decisions and new scores.
  async function synchronize() {
    const sent = [...unsaved];
    const body = JSON.stringify({ changes: sent.map(([row, entry]) => ({ row, ...entry })), revisions });
    try {
      const state = await request("state", {}, { method: "POST", headers: { "Content-Type": "application/json" }, body });
      for (const [row, entry] of sent) if (unsaved.get(row) === entry) unsaved.delete(row);
      if (state.decisions) {
        decisions.clear();
        for (const [row, entry] of [...state.decisions, ...unsaved]) if (entry) decisions.set(row, entry); else decisions.delete(row);
      }
      if (state.exclusions) data.savedExclusions = state.exclusions;
      if (state.scores) data.scores = state.scores;
      if (isDisconnected || state.error) showError(state.error);
      [revisions, isDisconnected] = [state.revisions, false];
      onChange({ hasNewScores: Boolean(state.scores) });
    } catch (error) {
      isDisconnected = true;
      showError(`The server does not respond (${error.message}). Decisions not yet on disk: ${unsaved.size}. Save decisions.csv to keep them.`);
    }
  }

  const flush = () => (queue = queue.then(synchronize));
  const poll = () => flush().then(() => { setTimeout(poll, POLL_MILLISECONDS); });
  addEventListener("beforeunload", (event) => { if (unsaved.size && isDisconnected) event.preventDefault(); });
  addEventListener("pagehide", () => {
    const body = JSON.stringify({ changes: [...unsaved].map(([row, entry]) => ({ row, ...entry })), revisions });
    if (unsaved.size) navigator.sendBeacon(buildUrl("state"), new Blob([body], { type: "application/json" }));
  });
  return {
    start: poll,
    getImageUrl: (row, side) => getSample(row).verdict !== "unreadable" && buildUrl(`images/${row}`, side ? { side } : {}),
    findSimilar: (row, count) => request(`similar/${row}`, { count }),
    loadMap: () => request("map"),
    loadDecisions: (file) => request("decisions", { name: file.name }, { method: "POST", body: file }).then(flush),
    save(changes) {
      for (const [row, entry] of changes) unsaved.set(row, entry);
      queue = queue.then(() => unsaved.size && synchronize());
    },
    flush,
  };
}

const backend = (data.images ? createOfflineBackend : createServerBackend)((change) => refreshView(change));

async function downloadDecisions() {
  await backend.flush();
  // A leading apostrophe stops a spreadsheet from evaluating a cell as a formula; misift strips it on import.
  const escapeCell = (value) => `"${String(value ?? "").replace(/^(?=[\s']*[=+\-@])/, "'").replaceAll('"', '""')}"`;
  const lines = [...decisions].map(([row, { decision, newLabel, bulk, contentId }]) =>
    [data.id[row], getSample(row).label, decision, newLabel, Boolean(bulk), contentId ?? data.contentId?.[row]].map(escapeCell).join(","));
  const csv = ["\ufeffid,label,decision,new_label,bulk,content_id", ...lines, ""].join("\r\n");
  createElement("a", { href: URL.createObjectURL(new Blob([csv], { type: "text/csv" })), download: "decisions.csv" }).click();
}

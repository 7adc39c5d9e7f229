// The list of traces, and the one or two that are open. All state is in the address, as in
// #traces?verdict=wrong&a=think/d2-0&aToken=12, and the page is drawn from that alone. So links and Back just work.

class Viewer {
  static PAGE = 8;
  static FILTERS = {
    mode: (trace) => trace.mode,
    condition: (trace) => trace.condition,
    depth: (trace) => String(trace.depth ?? "unknown"),
    verdict: (trace) => trace.verdict,
    attention: (trace) => (trace.hasAttention ? "kept" : "not kept"),
  };
  static ORDERS = {
    "as asked": () => 0,
    longest: (trace) => -trace.length,
    shortest: (trace) => trace.length,
    "highest entropy": (trace) => -(trace.entropy ?? -1),
    "lowest entropy": (trace) => trace.entropy ?? 1e9,
  };

  static async unpack(id) {
    const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (letter) => letter.charCodeAt(0));
    return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
  }

  async start() {
    Object.assign(this, JSON.parse(document.getElementById("viewer-index").textContent));
    const texts = await Viewer.unpack("viewer-texts");
    for (const [number, trace] of this.traces.entries()) {
      [trace.prompt, trace.question, trace.output] = texts[number];
      trace.number = number;
    }
    this.views = {};
    this.drawn = Promise.resolve();
    this.drawForm();
    addEventListener("hashchange", () => this.draw(true));
    addEventListener("click", ({ target }) => {
      if (target.closest('a[href^="#traces?"]')?.hash === location.hash) this.draw(true); // no hashchange will come
    });
    this.draw(true);
  }

  get state() {
    return new URLSearchParams(location.hash.startsWith("#traces?") ? location.hash.slice("#traces?".length) : "");
  }

  // The address with these changes. An empty value takes its key away.
  address(changes) {
    const state = this.state;
    for (const [key, value] of Object.entries(changes)) {
      if (value === "" || value == null) state.delete(key);
      else state.set(key, value);
    }
    return `#traces?${state}`;
  }

  // A token or a letter typed is no step for Back to undo.
  change(changes, isStep) {
    history[isStep ? "pushState" : "replaceState"](null, "", this.address(changes));
    this.draw(false);
  }

  link(parent, text, changes) {
    const link = add(parent, "a", "", text);
    link.href = this.address(changes);
    link.onclick = () => (link.href = this.address(changes)); // a token may have been chosen since
    return link;
  }

  drawForm() {
    this.form = document.getElementById("filters");
    for (const [name, valueOf] of Object.entries(Viewer.FILTERS)) {
      const values = [...new Set(this.traces.map(valueOf))].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
      const select = this.form.elements[name];
      select.add(new Option("all", ""));
      for (const value of values) select.add(new Option(value));
      select.parentNode.hidden = values.length < 2;
    }
    const hasEntropy = this.traces.some((trace) => trace.entropy != null);
    for (const order of Object.keys(Viewer.ORDERS)) {
      if (hasEntropy || !order.includes("entropy")) this.form.elements.sort.add(new Option(order, order === "as asked" ? "" : order));
    }
    this.form.onsubmit = (event) => event.preventDefault();
    this.form.oninput = ({ target }) => {
      const isTypingOn = target.name === "search" && this.state.has("search");
      this.change({ [target.name]: target.value, page: "" }, !isTypingOn);
    };
  }

  // One drawing waits for the one before, since a trace takes a moment to unpack.
  draw(mayScroll) {
    this.drawn = this.drawn.then(async () => {
      const state = this.state;
      for (const field of this.form.elements) field.value = state.get(field.name) ?? "";
      const chosen = this.chosen(state);
      const named = (side) => this.traces.find((trace) => trace.key === state.get(side));
      const open = { a: named("a") ?? chosen[0], b: named("b") };
      this.drawList(chosen, open, Number(state.get("page")) || 0);

      const hasOpened = [await this.drawSide("a", open, state), await this.drawSide("b", open, state)].some(Boolean);
      this.drawCaption();
      if (mayScroll) this.scroll(hasOpened && state.has("a"));
      document.getElementById("viewer").dataset.address = location.hash;
    });
  }

  // It explains only the marks that the open traces have.
  drawCaption() {
    for (const sentence of document.querySelectorAll("#marks > span")) {
      sentence.hidden = !document.querySelector(`#open ${sentence.dataset.describes}`);
    }
  }

  scroll(toTrace) {
    const section = document.getElementById("traces");
    const { top, bottom } = section.getBoundingClientRect();
    if (!location.hash.startsWith("#traces?")) return revealTarget(); // the viewer's height may have changed
    const inViewer = section.contains(document.activeElement) && top < innerHeight && bottom > 0;
    if (toTrace || (!inViewer && this.state.has("a"))) {
      document.getElementById("open").scrollIntoView();
      this.views.a?.text.focus({ preventScroll: true });
    } else if (!inViewer) {
      section.scrollIntoView();
      document.getElementById("list").focus({ preventScroll: true });
    }
  }

  chosen(state) {
    let chosen = this.traces;
    for (const [name, valueOf] of Object.entries(Viewer.FILTERS)) {
      if (state.has(name)) chosen = chosen.filter((trace) => valueOf(trace) === state.get(name));
    }
    const searched = state.get("search")?.toLowerCase();
    if (searched) {
      for (const trace of chosen) trace.lowered ??= `${trace.id}\n${trace.question}\n${trace.output}`.toLowerCase();
      chosen = chosen.filter((trace) => trace.lowered.includes(searched));
    }
    const rank = Viewer.ORDERS[state.get("sort")] ?? Viewer.ORDERS["as asked"];
    return [...chosen].sort((one, other) => rank(one) - rank(other));
  }

  drawList(chosen, open, page) {
    const list = document.getElementById("list");
    const hadFocus = list.contains(document.activeElement);
    list.replaceChildren();
    const first = page * Viewer.PAGE < chosen.length ? page * Viewer.PAGE : 0;
    const shown = chosen.slice(first, first + Viewer.PAGE);
    const table = add(add(list, "div", "scroll"), "table");
    const headings = add(table, "tr");
    for (const heading of ["trace", "mode", "verdict", "depth", this.unit, "mean entropy", ""]) add(headings, "th", "", heading);
    for (const trace of shown) this.drawRow(add(table, "tr"), trace, open);

    const pages = add(list, "p", "tools");
    const range = chosen.length > Viewer.PAGE ? `${first + 1} to ${first + shown.length} of ` : "";
    add(pages, "output", "", `${range}${chosen.length} traces${chosen.length < this.traces.length ? " that match" : ""}`);
    if (first) this.link(pages, "Previous", { page: page - 1 || "" });
    if (first + Viewer.PAGE < chosen.length) this.link(pages, "Next", { page: first / Viewer.PAGE + 1 });
    if (hadFocus) list.focus({ preventScroll: true });
  }

  drawRow(row, trace, open) {
    if (trace === open.a || trace === open.b) row.ariaCurrent = "true";
    this.link(add(row, "td"), trace.id, { a: trace.key, aToken: "" });
    const mode = [trace.mode, trace.condition].filter(Boolean).join(", ");
    for (const cell of [mode, describeVerdict(trace), trace.depth, trace.length, trace.entropy?.toFixed(2)]) add(row, "td", "", cell ?? "–");
    const last = add(row, "td");
    if (open.a && trace !== open.a) this.link(last, "put beside", { a: open.a.key, b: trace.key, bToken: "" });
  }

  // Says whether it has opened another trace on this side.
  async drawSide(side, open, state) {
    const trace = open[side];
    const article = document.getElementById(`trace-${side}`);
    const isNew = this.views[side]?.trace !== trace;
    if (isNew) {
      const detail = trace && (await Viewer.unpack(`viewer-trace-${trace.number}`));
      const onChoose = (token, head) => this.change({ [side]: trace.key, [`${side}Token`]: token, head }, false);
      article.replaceChildren();
      this.views[side] = trace && new TraceView(article, trace, detail, this.alternativesFrom, onChoose);
      if (trace) this.drawLinks(article, side, trace);
    }
    article.hidden = !trace;
    const token = state.get(`${side}Token`);
    this.views[side]?.show(/^\d+$/.test(token) ? Number(token) : null, state.get("head"), state.get("search"));
    return isNew && Boolean(trace);
  }

  drawLinks(article, side, trace) {
    const { tools } = this.views[side];
    if (side === "b") this.link(tools, "Close", { b: "", bToken: "" });
    const related = this.traces.filter((other) => other.problem === trace.problem && other !== trace);
    for (const other of side === "a" ? related.slice(0, 6) : []) {
      const differences = ["mode", "condition", "id"].filter((field) => other[field] !== trace[field]).map((field) => other[field]);
      this.link(tools, `Beside ${differences.join(", ")}`, { a: trace.key, b: other.key, bToken: "" });
    }

    const having = this.traces.filter((other) => other.hasAttention);
    if (trace.hasAttention) return;
    const note = add(article, "p", "note attention", "Attention was not kept for this trace. ");
    note.append(having.length ? "These have it: " : "The heads analysis keeps it for a few.");
    for (const other of having) {
      this.link(note, other.id, { [side]: other.key, [`${side}Token`]: "" });
      note.append(" ");
    }
  }
}

new Viewer().start();

// One open trace. Positions count from the output's first token, so those of the prompt are negative.

class TraceView {
  static DARKEST_NATS = 3;
  static BOLD_NATS = 1.5;

  // `onChoose` is told of each token or head that the reader picks.
  constructor(article, trace, detail, alternativesFrom, onChoose) {
    Object.assign(this, { trace, detail, alternativesFrom, onChoose, spans: new Map(), marked: [], position: null });
    this.pieces = TraceView.cut(detail.text ?? trace.output, detail.lengths);
    let start = 0;
    for (const step of detail.steps) {
      step.start = start;
      start += step.size;
    }

    this.drawHeading(article);
    this.tools = add(article, "div", "tools");
    this.drawPrompt(article);
    this.timeline = new Timeline(article, detail, (position) => this.choose(position));
    this.drawTools(add(article, "div", "tools"));
    this.drawSteps(article);
    this.inspector = add(article, "p", "inspector");
    this.inspector.ariaLive = "polite";
  }

  // Python counts characters where a JavaScript string counts halves of some.
  static cut(text, lengths) {
    const characters = Array.from(text);
    let end = 0;
    return lengths.map((length) => characters.slice(end, (end += length)).join(""));
  }

  drawHeading(article) {
    const { id, mode, condition, answer, gold } = this.trace;
    add(article, "h3", "", [id, mode, condition, describeVerdict(this.trace)].filter(Boolean).join(" · "));
    add(article, "p", "note", `Its answer is ${answer ?? "missing"}. ${gold ? `The right one is ${gold}.` : ""}`);
  }

  drawPrompt(article) {
    const { prompt, question, output } = this.trace;
    const asked = add(article, "pre", "text question shaded", this.detail.asked ? "" : question);
    asked.tabIndex = 0;
    this.detail.asked?.forEach((text, index, all) => this.spans.set(index - all.length, add(asked, "span", "", text)));
    if (prompt === null) {
      add(article, "p", "note", "This run does not hold the text of this prompt.");
    } else {
      const folded = add(article, "details");
      add(folded, "summary", "note", "The exact prompt");
      add(folded, "pre", "text prompt", prompt).tabIndex = 0;
      addCopyButton(this.tools, "Copy the prompt", prompt);
    }
    addCopyButton(this.tools, "Copy the output", output);
  }

  drawTools(tools) {
    const { steps, settled, heads } = this.detail;
    const firstWrong = steps.find((step) => step.wrong);
    if (firstWrong) add(tools, "button", "", "First wrong step").onclick = () => this.choose(firstWrong.start);
    if (settled != null) add(tools, "button", "", "Where the answer settled").onclick = () => this.choose(Math.max(0, settled - 1));
    if (!heads) return;
    this.head = add(add(tools, "label", "", "head "), "select", "head");
    for (const [name] of heads) this.head.add(new Option(name));
    this.head.onchange = () => this.choose(this.position ?? 0);
  }

  drawSteps(article) {
    const { steps, settled, forced = [] } = this.detail;
    this.text = add(article, "div", "steps shaded");
    Object.assign(this.text, { tabIndex: 0, role: "group", ariaLabel: "The output. The arrow keys move by token and by step." });
    this.hasForced = forced.length > 0 || steps.some((step) => step.gold !== undefined);
    this.hasRoles = steps.length > 1 && steps.some((step) => step.role);

    const first = forced.find(({ tokens }) => tokens === 0);
    if (first) add(this.text, "div", "part", `Before any step ${describeForced(first)}`);
    if (settled === 0) add(this.text, "div", "settles", "A forced answer is the final one from the start.");
    let part = "reply"; // a trace with no thought needs no headings
    for (const step of steps) {
      if (step.part && step.part !== part) add(this.text, "div", "part", step.part);
      part = step.part;
      const endsHere = (tokens) => step.start < tokens && tokens <= step.start + step.size;
      this.drawStep(step, forced.filter(({ tokens }) => endsHere(tokens)));
      if (endsHere(settled)) add(this.text, "div", "settles", "From here on, a forced answer is the final one.");
    }

    this.text.onclick = ({ target }) => target.position !== undefined && this.choose(target.position);
    this.text.onmouseover = ({ target }) => this.inspect(target.position ?? this.position);
    this.text.onmouseleave = () => this.inspect(this.position);
    this.text.onkeydown = (event) => this.move(event);
  }

  drawStep(step, forced) {
    const row = add(this.text, "div", "step");
    if (this.hasRoles) add(row, "div", "role", step.role ?? "");
    add(row, "div", "flag", step.wrong ? "✗" : "");
    const text = add(row, "pre");
    for (let position = step.start; position < step.start + step.size; position++) {
      const nats = this.entropyAt(position) ?? 0;
      const span = add(text, "span", nats >= TraceView.BOLD_NATS ? "heavy" : "", this.pieces[position]);
      if (nats > 0) span.style.setProperty("--weight", Math.min(1, nats / TraceView.DARKEST_NATS));
      span.position = position;
      this.spans.set(position, span);
    }
    const gold = step.gold === undefined ? [] : [`right: ${step.gold.toFixed(2)}`];
    if (this.hasForced) add(row, "div", "forced", [...forced.map(describeForced), ...gold].join("\n"));
  }

  entropyAt(position) {
    const hundredths = this.detail.hundredths?.[position];
    return hundredths >= 0 ? hundredths / 100 : undefined;
  }

  move(event) {
    const { steps } = this.detail;
    const from = this.position ?? -1;
    const targets = {
      ArrowRight: from + 1,
      ArrowLeft: from - 1,
      ArrowDown: steps.find((step) => step.start > from)?.start ?? from,
      ArrowUp: steps.findLast((step) => step.start < from)?.start ?? 0,
      Home: 0,
      End: this.pieces.length - 1,
    };
    if (!(event.key in targets) || event.altKey || event.ctrlKey || event.metaKey || !this.pieces.length) return;
    event.preventDefault();
    this.choose(Math.max(0, Math.min(this.pieces.length - 1, targets[event.key])));
  }

  choose(position) {
    this.onChoose(position, this.head?.value);
  }

  // Makes the view show what the address says. With no token, it goes to the first place where `searched` stands.
  show(position, head, searched) {
    for (const span of this.marked) span.classList.remove("query", "key", "found");
    if (this.head) this.head.selectedIndex = Math.max(0, this.detail.heads.findIndex(([name]) => name === head));
    this.position = position !== null && position >= 0 && position < this.pieces.length ? position : null;
    this.marked = this.find(searched);
    for (const span of this.marked) span.classList.add("found");
    const shown = this.position === null ? this.marked[0] : this.spans.get(this.position);

    if (this.position !== null) {
      shown.classList.add("query");
      this.marked.push(shown);
    }
    for (const [key, weight] of this.attentionFrom(this.position)) {
      const span = this.spans.get(key);
      span.classList.add("key");
      span.style.setProperty("--attention", weight);
      this.marked.push(span);
    }
    if (shown) this.scrollTo(shown);
    this.timeline.showPosition(this.position);
    this.inspect(this.position);
  }

  find(searched) {
    const first = searched ? this.pieces.join("").toLowerCase().indexOf(searched.toLowerCase()) : -1;
    const found = [];
    let end = 0;
    for (const [position, piece] of first < 0 ? [] : this.pieces.entries()) {
      if (end < first + searched.length && end + piece.length > first) found.push(this.spans.get(position));
      end += piece.length;
    }
    return found;
  }

  // Only the box of steps scrolls, so that the timeline stays in view.
  scrollTo(span) {
    const below = span.offsetTop - this.text.scrollTop;
    if (below < 0 || below > this.text.clientHeight - 40) this.text.scrollTop = span.offsetTop - this.text.clientHeight / 3;
  }

  attentionFrom(position) {
    return this.head && position !== null ? (this.detail.heads[this.head.selectedIndex][1][position] ?? []) : [];
  }

  inspect(position) {
    if (position === null) {
      this.inspector.textContent = "Click a token, or tab to the text and use the arrow keys.";
      return;
    }
    const lines = [`Token ${position}, ${JSON.stringify(this.pieces[position])}: ${this.describeEntropy(position)}`];
    const [texts, thousandths] = this.detail.others?.[position] ?? [[], []];
    const likeliest = texts.map((text, rank) => `${JSON.stringify(text)} ${(thousandths[rank] / 1000).toFixed(3)}`);
    if (likeliest.length) lines.push(`Likeliest: ${likeliest.join(", ")}`);
    else if (this.entropyAt(position) !== undefined) lines.push(`Alternatives are kept from ${this.alternativesFrom} nats up.`);

    const keys = this.attentionFrom(position);
    const listed = keys.map(([key, weight]) => `${JSON.stringify(this.spans.get(key).textContent)} ${weight.toFixed(2)}`);
    const rest = Math.max(0, 1 - keys.reduce((sum, [, weight]) => sum + weight, 0));
    if (this.head) lines.push(`${this.head.value} attends to: ${[...listed, `the rest ${rest.toFixed(2)}`].join(", ")}`);
    this.inspector.textContent = lines.join("\n");
  }

  describeEntropy(position) {
    if (this.detail.lacksRoom) return "this page had no room for its entropy, which tokens.parquet has";
    if (!this.detail.hundredths) return "its entropy was not measured";
    const nats = this.entropyAt(position);
    return nats === undefined ? "written by the mode" : `${nats.toFixed(2)} nats`;
  }
}

function describeVerdict({ verdict, looped }) {
  const sign = { right: "✓ ", wrong: "✗ ", "cut off": "… " }[verdict] ?? "";
  return sign + verdict + (looped ? " in a loop" : "");
}

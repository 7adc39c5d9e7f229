// A trace at a glance, with its tokens from left to right: entropy, roles, and the answers that were forced.

class Timeline {
  static ROLES = ["set-up", "plan", "compute", "check", "correct", "conclude"];

  constructor(parent, detail, choose) {
    this.count = detail.lengths.length;
    const root = add(parent, "div", "timeline");
    this.names = add(root, "div", "names");
    this.lanes = add(root, "div", "lanes");
    this.drawEntropy(detail.steps);
    this.drawRoles(detail.steps);
    this.drawForced(detail.forced ?? []);
    this.drawGold(detail.steps);
    root.hidden = !this.lanes.children.length || detail.steps.length < 2;

    if (detail.settled != null) {
      const line = add(this.lanes, "div", "line settled");
      line.style.left = this.at(detail.settled);
    }
    this.cursor = add(this.lanes, "div", "line cursor");
    this.cursor.hidden = true;
    this.lanes.onclick = ({ clientX }) => {
      const { left, width } = this.lanes.getBoundingClientRect();
      choose(Math.max(0, Math.min(this.count - 1, Math.floor((this.count * (clientX - left)) / width))));
    };
  }

  at(position) {
    return `${(100 * position) / this.count}%`;
  }

  lane(kind, name) {
    add(this.names, "div", kind, name);
    return add(this.lanes, "div", `lane ${kind}`);
  }

  drawEntropy(steps) {
    const measured = steps.filter((step) => step.entropy !== undefined);
    if (!measured.length) return;
    const highest = Math.max(0.1, ...measured.map((step) => step.entropy));
    const lane = this.lane("entropy", `entropy, up to ${highest.toFixed(1)}`);
    for (const step of measured) {
      const bar = add(lane, "div");
      Object.assign(bar.style, { left: this.at(step.start), width: this.at(step.size), height: `${(100 * step.entropy) / highest}%` });
      bar.title = `${step.entropy.toFixed(2)} nats`;
    }
  }

  drawRoles(steps) {
    const stretches = [];
    for (const step of steps.filter(({ role }) => role)) {
      const last = stretches.at(-1);
      if (last?.role === step.role) last.size += step.size;
      else stretches.push({ role: step.role, start: step.start, size: step.size });
    }
    if (stretches.length < 2) return;
    const lane = this.lane("roles thin", "role");
    for (const { role, start, size } of stretches) {
      const band = add(lane, "div", "", size > this.count / 12 ? role : "");
      Object.assign(band.style, { left: this.at(start), width: this.at(size) });
      band.style.setProperty("--hue", 200 + 60 * Timeline.ROLES.indexOf(role));
      band.title = role;
    }
  }

  // A mark's height is a probability.
  mark(lane, sign, position, probability, title) {
    const mark = add(lane, "div", "", sign);
    Object.assign(mark.style, { left: this.at(position), bottom: `${34 * (probability ?? 0)}px` });
    mark.title = title;
  }

  drawForced(forced) {
    if (!forced.length) return;
    const hasHeights = forced.some((one) => one.probability !== undefined);
    const lane = hasHeights ? this.lane("forced", "forced answer") : this.lane("forced thin", "forced");
    for (const one of forced) this.mark(lane, one.agrees ? "●" : "○", one.tokens, one.probability, describeForced(one));
  }

  drawGold(steps) {
    const scored = steps.filter((step) => step.gold !== undefined);
    if (!scored.length) return;
    const lane = this.lane("gold", "right answer");
    for (const step of scored) this.mark(lane, "◆", step.start + step.size, step.gold, step.gold.toFixed(2));
  }

  showPosition(position) {
    this.cursor.hidden = position === null;
    this.cursor.style.left = this.at(position + 0.5);
  }
}

function describeForced({ answer, probability }) {
  return `→ ${answer ?? "no answer"}${probability === undefined ? "" : ` (${probability.toFixed(2)})`}`;
}

// The time strip, on which a range is dragged out.

/** @import { Found } from "./search.js" */
/** @import { Side, Slices } from "./weights.js" */
import { ACTIVITIES } from "./data.js";
import { blank, byId, isChord, part } from "./dom.js";
import { duration } from "./format.js";
import { styled } from "./theme.js";

const BARS = 38;
const AXIS = 16;
const TICK_SPACING = 90;
const SHORTEST_DRAG = 3;

/**
 * Seconds since the start, with all the digits that a slice needs.
 * @param {number} nanoseconds
 */
function moment(nanoseconds) {
  return `${Number((nanoseconds / 1e9).toFixed(3))} s`;
}

export class Strip {
  #frame = part("strip");
  #canvas = byId("bars", HTMLCanvasElement);
  /** @type {Side | undefined} */
  #side;
  /** @type {Found | undefined} */
  #found;
  /** @type {{x: number, slice: number, hasMoved: boolean} | undefined} */
  #drag;

  /** @param {(range: Slices | null) => void} choose */
  constructor(choose) {
    this.choose = choose;
    new ResizeObserver(() => this.draw()).observe(this.#frame);
    this.#frame.addEventListener("keydown", (event) => this.#press(event));
    this.#canvas.addEventListener("pointerdown", (event) => {
      if (event.button !== 0) return;
      this.#canvas.setPointerCapture(event.pointerId);
      this.#drag = { x: event.offsetX, slice: this.#sliceAt(event.offsetX), hasMoved: false };
    });
    this.#canvas.addEventListener("pointermove", ({ offsetX }) => {
      const drag = this.#drag;
      if (!drag || !(drag.hasMoved ||= Math.abs(offsetX - drag.x) >= SHORTEST_DRAG)) return;
      const slice = this.#sliceAt(offsetX);
      this.#set(Math.min(slice, drag.slice), Math.max(slice, drag.slice) + 1);
    });
    this.#canvas.addEventListener("lostpointercapture", () => {
      if (this.#drag?.hasMoved === false) choose(null);
      this.#drag = undefined;
    });
  }

  /**
   * @param {Side} side
   * @param {Found | undefined} found
   */
  show(side, found) {
    [this.#side, this.#found] = [side, found];
    const { range } = side.choice;
    const { slice, slices, duration: whole } = side.recording;
    part("range").textContent = range
      ? `${moment(range[0] * slice)} to ${moment(range[1] < slices ? range[1] * slice : whole)} of ${duration(whole)}`
      : `All ${duration(whole)}. Drag to choose a part.`;
    part("whole").hidden = !range;
    part("activities").hidden = side.choice.mode === "cpu";
    this.draw();
  }

  draw() {
    if (!this.#side) return;
    const { timeline, recording, choice } = this.#side;
    const across = this.#frame.clientWidth;
    const pen = blank(this.#canvas, across, BARS + AXIS);
    const step = across / recording.slices;
    const [from, to] = choice.range ?? [0, recording.slices];
    const stacks = Array.from({ length: recording.slices }, (_, slice) =>
      timeline.subarray(slice * ACTIVITIES.length, (slice + 1) * ACTIVITIES.length),
    );
    const highest = Math.max(...stacks.map((stack) => stack.reduce((sum, more) => sum + more)));
    const scale = highest > 0 ? (BARS - 2) / highest : 0;
    const colours = ACTIVITIES.map((activity) => styled(activity.toLowerCase()));
    const [accent, match, muted] = ["accent", "match", "line"].map(styled);

    stacks.forEach((stack, slice) => {
      const x = Math.round(slice * step);
      const width = Math.round((slice + 1) * step) - x - (step > 5 ? 1 : 0);
      pen.globalAlpha = slice >= from && slice < to ? 1 : 0.3;
      let top = BARS;
      stack.forEach((weight, activity) => {
        const height = weight > 0 ? Math.max(0.7, weight * scale) : 0;
        pen.fillStyle = this.#found ? muted : colours[activity];
        pen.fillRect(x, (top -= height), width, height);
      });
      const matched = (this.#found?.timeline[slice] ?? 0) * scale;
      pen.fillStyle = match;
      pen.fillRect(x, BARS - matched, width, matched);
    });
    pen.globalAlpha = 1;
    this.#drawAxis(pen, across, recording.slices * recording.slice);
    if (choice.range) {
      pen.strokeStyle = accent;
      pen.lineWidth = 2;
      pen.strokeRect(from * step + 1, 1, Math.max(1, (to - from) * step - 2), BARS - 1);
    }
  }

  /**
   * @param {CanvasRenderingContext2D} pen
   * @param {number} across
   * @param {number} span
   */
  #drawAxis(pen, across, span) {
    const least = Math.max(1e6, (span * TICK_SPACING) / Math.max(1, across));
    const power = 10 ** Math.floor(Math.log10(least));
    const tick = power * ([1, 2, 5].find((factor) => factor * power >= least) ?? 10);
    pen.fillStyle = styled("line");
    pen.fillRect(0, BARS, across, 1);
    pen.fillStyle = styled("soft-ink");
    pen.font = `10px ${styled("font")}`;
    for (let time = 0; time < span; time += tick) {
      const x = Math.round((time / span) * across);
      pen.fillRect(x, BARS, 1, 4);
      if (x + 40 < across) pen.fillText(moment(time), x + 3, BARS + AXIS - 3);
    }
  }

  /** @param {number} x */
  #sliceAt(x) {
    const slices = this.#side?.recording.slices ?? 1;
    return Math.max(0, Math.min(slices - 1, Math.floor((x / this.#frame.clientWidth) * slices)));
  }

  /**
   * @param {number} from
   * @param {number} to
   */
  #set(from, to) {
    const range = this.#side?.choice.range;
    if (range?.[0] !== from || range[1] !== to) this.choose([from, to]);
  }

  /**
   * The arrows move the range, and with Shift its end.
   * @param {KeyboardEvent} event
   */
  #press(event) {
    const direction = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (!direction || !this.#side || isChord(event)) return;
    event.preventDefault();
    const { slices } = this.#side.recording;
    const stride = Math.ceil(slices / 20);
    if (!this.#side.choice.range) return this.#set(0, stride);
    const [from, to] = this.#side.choice.range;
    const shift = Math.min(direction * stride, slices - to);
    if (event.shiftKey) this.#set(from, Math.max(from + 1, to + shift));
    else this.#set(from + Math.max(shift, -from), to + Math.max(shift, -from));
  }
}

// Draws a stacked bar for each step.

import { prepare, roundStep, type Surface } from "../canvas";
import { count, duration } from "../format";
import type { StepBar } from "../protocol";
import type { Part } from "./budget";

export const LEFT = 58;
const [TOP, BOTTOM] = [12, 18];
const MAX_BAR_WIDTH = 60;
const LABEL_PIXELS = 55;

export const barWidth = (bars: StepBar[], width: number) =>
  Math.min((width - LEFT) / bars.length, MAX_BAR_WIDTH);

/** Returns the time at the top of the chart. Start-up and rare, very slow steps are cut, so that the rest can be read. */
function ceiling(bars: StepBar[]): number {
  const steady = bars.filter((bar) => bar.phase === "steady");
  const times = (steady.length ? steady : bars).map((bar) => bar.budget.total_ns).sort((a, b) => a - b);
  const usual = times[Math.floor((times.length - 1) * 0.9)] ?? 0;
  return Math.max(Math.min(times.at(-1) ?? 0, 5 * usual), 1);
}

function stripes({ context, theme }: Surface): CanvasPattern {
  const tile = Object.assign(document.createElement("canvas"), { width: 5, height: 5 });
  const pen = tile.getContext("2d") as CanvasRenderingContext2D;
  pen.fillStyle = theme("veil");
  for (let i = 0; i < 5; i++) pen.fillRect(i, 4 - i, 1, 1);
  return context.createPattern(tile, "repeat") as CanvasPattern;
}

export function draw(canvas: HTMLCanvasElement, bars: StepBar[], parts: Part[], marked: number): void {
  const surface = prepare(canvas);
  const { context, width, height, theme } = surface;
  const [most, wide, floor, striped] = [
    ceiling(bars),
    barWidth(bars, width),
    height - BOTTOM,
    stripes(surface),
  ];
  const y = (ns: number) => floor - Math.min(ns / most, 1) * (floor - TOP);
  const edge = (i: number) => Math.round(LEFT + i * wide);

  context.textAlign = "right";
  for (const ns of [0, most / 2, most]) {
    context.fillStyle = theme("line");
    context.fillRect(LEFT, Math.round(y(ns)), width, 1);
    context.fillStyle = theme("faint");
    context.fillText(ns ? duration(ns) : "0", LEFT - 6, y(ns));
  }
  context.textAlign = "left";
  for (let i = 0; i < bars.length && edge(i) < width - 30; i += roundStep(Math.max(LABEL_PIXELS / wide, 1)))
    context.fillText(count((bars[i] as StepBar).number), edge(i), height - 7);

  // Where bars share a pixel, the tallest is drawn last.
  const byTime = [...bars.entries()].sort(([, a], [, b]) => a.budget.total_ns - b.budget.total_ns);
  for (const [i, { budget, phase }] of byTime) {
    const [left, across] = [edge(i), Math.max(edge(i + 1) - edge(i) - (wide > 4 ? 1 : 0), 1)];
    const fill = (style: string | CanvasPattern, from: number, to: number) => {
      context.fillStyle = style;
      context.fillRect(left, y(to), across, y(from) - y(to));
    };
    context.globalAlpha = phase === "steady" ? 1 : 0.4;
    let below = 0;
    for (const part of parts) {
      const time = part.timeIn(budget);
      if (time) fill(part.colour, below, below + time);
      below += time;
    }
    context.globalAlpha = 1;
    fill(striped, budget.busy_ns, budget.total_ns);
    if (budget.total_ns > most) drawCutMark(surface, left + across / 2);
  }
  context.strokeStyle = theme("text");
  context.lineWidth = 1.5;
  if (marked >= 0) {
    const top = y(bars[marked]?.budget.total_ns ?? 0);
    context.strokeRect(
      edge(marked) - 1,
      top - 1,
      Math.max(edge(marked + 1) - edge(marked), 2) + 1,
      floor - top + 2,
    );
  }
}

function drawCutMark({ context, theme }: Surface, x: number): void {
  context.fillStyle = theme("faint");
  context.beginPath();
  context.moveTo(x, TOP - 9);
  context.lineTo(x + 4, TOP - 2);
  context.lineTo(x - 4, TOP - 2);
  context.fill();
}

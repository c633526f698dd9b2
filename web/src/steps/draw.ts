// Draws a stacked bar for each step.

import { prepare, roundStep, type Surface } from "../canvas";
import { count, duration } from "../format";
import type { StepBar } from "../protocol";
import type { Part } from "./budget";

const LEFT = 58;
const [TOP, BOTTOM] = [12, 18];
const MAX_BAR_WIDTH = 60;
const LABEL_PIXELS = 55;

/** Returns the left edge of each bar, and then the right edge of the last. A bar is as wide as its steps together. */
export function barEdges(bars: StepBar[], width: number): number[] {
  const before = [0];
  for (const bar of bars) before.push((before.at(-1) as number) + Math.max(bar.steps, 1));
  const perStep = Math.min((width - LEFT) / (before.at(-1) as number), MAX_BAR_WIDTH);
  return before.map((steps) => LEFT + steps * perStep);
}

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
  const [most, edges, floor, striped] = [
    ceiling(bars),
    barEdges(bars, width),
    height - BOTTOM,
    stripes(surface),
  ];
  const y = (ns: number) => floor - Math.min(ns / most, 1) * (floor - TOP);
  const edge = (i: number) => Math.round(edges[i] as number);

  context.textAlign = "right";
  for (const ns of [0, most / 2, most]) {
    context.fillStyle = theme("line");
    context.fillRect(LEFT, Math.round(y(ns)), width, 1);
    context.fillStyle = theme("faint");
    context.fillText(ns ? duration(ns) : "0", LEFT - 6, y(ns));
  }
  context.textAlign = "left";
  drawNumbers(surface, bars, edges);

  // Where bars share a pixel, the tallest is drawn last.
  const byTime = [...bars.entries()].sort(([, a], [, b]) => a.budget.total_ns - b.budget.total_ns);
  for (const [i, { budget, phase, steps }] of byTime) {
    const [left, wide] = [edge(i), (edges[i + 1] as number) - (edges[i] as number)];
    const across = Math.max(edge(i + 1) - left - (wide > 4 && steps <= 1 ? 1 : 0), 1);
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

function drawNumbers({ context, width, height }: Surface, bars: StepBar[], edges: number[]): void {
  const perStep = ((edges[1] as number) - LEFT) / Math.max(bars[0]?.steps ?? 0, 1);
  if (!(perStep > 0)) return;
  const every = roundStep(Math.max(LABEL_PIXELS / perStep, 1));
  bars.forEach(({ number: first, steps }, i) => {
    for (let number = Math.ceil(first / every) * every; number < first + steps; number += every) {
      const x = (edges[i] as number) + (number - first) * perStep;
      if (x < width - 30) context.fillText(count(number), x, height - 7);
    }
  });
}

function drawCutMark({ context, theme }: Surface, x: number): void {
  context.fillStyle = theme("faint");
  context.beginPath();
  context.moveTo(x, TOP - 9);
  context.lineTo(x + 4, TOP - 2);
  context.lineTo(x - 4, TOP - 2);
  context.fill();
}

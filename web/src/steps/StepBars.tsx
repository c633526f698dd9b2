// The chart of steps, and the pointer's and keyboard's gestures on it.

import { useLayoutEffect, useState } from "preact/hooks";
import { duration } from "../format";
import { useCanvas } from "../hooks";
import type { StepBar } from "../protocol";
import { Tooltip } from "../Tooltip";
import { describeBar, type Part } from "./budget";
import { barEdges, draw } from "./draw";

const PARTS_IN_TOOLTIP = 4;
const REACH_PIXELS = 2;

interface Props {
  bars: StepBar[];
  parts: Part[];
  /** The position of the bar whose figures are shown, or -1. */
  current: number;
  theme: string;
  onMove: (bar: StepBar) => void;
  onChoose: (bar: StepBar) => void;
}

export function StepBars({ bars, parts, current, theme, onMove, onChoose }: Props) {
  const [canvas, width] = useCanvas();
  const [pointer, setPointer] = useState<PointerEvent | null>(null);
  const edges = barEdges(bars, width);
  /** Bars thinner than a pixel are hard to hit, so it is the tallest of those near the pointer. */
  const barAt = ({ offsetX }: MouseEvent) =>
    bars
      .filter((_, i) => {
        const [left, right] = [edges[i] as number, edges[i + 1] as number];
        const reach = right - left < 1 ? REACH_PIXELS : 0;
        return left - reach <= offsetX && offsetX < right + reach;
      })
      .sort((a, b) => b.budget.total_ns - a.budget.total_ns)[0];
  useLayoutEffect(
    () => draw(canvas.current as HTMLCanvasElement, bars, parts, current),
    [canvas, bars, parts, current, width, theme],
  );

  const onKeyDown = (event: KeyboardEvent) => {
    const last = bars.length - 1;
    const moves: Record<string, number> = {
      ArrowLeft: current < 0 ? last : current - 1,
      ArrowRight: current + 1,
      PageUp: current - 10,
      PageDown: current + 10,
      Home: 0,
      End: last,
      Enter: current,
    };
    const to = moves[event.key];
    if (to === undefined || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    (event.key === "Enter" ? onChoose : onMove)(bars[Math.min(Math.max(to, 0), last)] as StepBar);
  };
  const largest = ({ budget }: StepBar) =>
    parts
      .filter((part) => part.timeIn(budget))
      .sort((a, b) => b.timeIn(budget) - a.timeIn(budget))
      .slice(0, PARTS_IN_TOOLTIP)
      .map((part) => `${duration(part.timeIn(budget))} ${part.idle ? "idle: " : ""}${part.title}`);
  const [hovered, marked] = [pointer && barAt(pointer), bars[current]];
  return (
    <>
      <canvas
        ref={canvas}
        role="slider"
        tabIndex={0}
        aria-label="Steps"
        aria-valuemin={0}
        aria-valuemax={bars.length - 1}
        aria-valuenow={Math.max(current, 0)}
        aria-valuetext={marked ? describeBar(marked).join(", ") : "No step is chosen"}
        onKeyDown={onKeyDown}
        onPointerMove={setPointer}
        onPointerLeave={() => setPointer(null)}
        onClick={(event) => {
          const bar = barAt(event);
          if (bar) onChoose(bar);
        }}
      />
      {pointer && hovered && (
        <Tooltip
          lines={[...describeBar(hovered), ...largest(hovered)]}
          x={pointer.clientX}
          y={pointer.clientY}
        />
      )}
    </>
  );
}

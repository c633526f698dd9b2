// The timeline's canvas, and the pointer's gestures on it.

import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { count, duration, instant, measure } from "../format";
import { useCanvas } from "../hooks";
import type { Details, Questions, Span, Status, Timeline } from "../protocol";
import { draw, drawAxis } from "./draw";
import { GUTTER, type Layout, laneOf, layOut, markAt, ROW, Scale, TRACK } from "./layout";
import { pan, type Viewport } from "./viewport";

interface Props {
  timeline: Timeline;
  status: Status;
  shown: Span;
  search: string;
  chosen: Details | null;
  onViewport: (viewport: Viewport) => void;
  onZoom: (factor: number, about: number) => void;
  onChoose: (question: Questions["details"] | null) => void;
  onPlotWidth: (width: number) => void;
}

export function Plot({
  timeline,
  status,
  shown,
  search,
  chosen,
  onViewport,
  onZoom,
  onChoose,
  onPlotWidth,
}: Props) {
  const [canvas, width] = useCanvas();
  const axis = useRef<HTMLCanvasElement>(null);
  const dragged = useRef(0);
  const [pointer, setPointer] = useState<PointerEvent | null>(null);
  const plotWidth = Math.min(width - GUTTER, 8192);
  const layout = useMemo(
    () => layOut(timeline, status.processes, plotWidth),
    [timeline, status.processes, plotWidth],
  );
  const scale = new Scale(shown, width);
  const lastTime = Math.max(
    status.extent?.[1] ?? 0,
    status.ended || status.mode === "file" ? 0 : timeline.end,
  );
  // Work in flight grows with the timeline, between the server's reports of it.
  const pending = status.pending.map((one) => (status.ended ? one : { ...one, end: lastTime }));

  useEffect(() => onPlotWidth(plotWidth), [plotWidth, onPlotWidth]);
  useLayoutEffect(() => {
    drawAxis(axis.current as HTMLCanvasElement, scale);
    draw(canvas.current as HTMLCanvasElement, {
      layout,
      scale,
      blindSpots: timeline,
      pending,
      chosen,
      search,
      lastTime,
    });
  });
  const chosenTop = chosen && laneOf(layout, chosen.lane)?.top;
  useEffect(() => {
    const box = canvas.current?.parentElement;
    if (!box || chosenTop == null) return;
    if (chosenTop < box.scrollTop || chosenTop + ROW > box.scrollTop + box.clientHeight)
      box.scrollTop = chosenTop - 2 * ROW;
  }, [chosenTop, canvas]);

  const hovered = pointer && !pointer.buttons && describe(layout, scale, pointer);
  return (
    <div class="plot">
      <canvas ref={axis} class="axis" style={{ width: `${width}px` }} />
      <div class="scroll">
        <canvas
          ref={canvas}
          class="lanes"
          tabIndex={0}
          aria-label={`Lanes: ${layout.lanes.flatMap((lane) => lane.title || []).join(", ") || "none in this span"}`}
          style={{ height: `${layout.height + 6}px` }}
          onWheel={(event) => {
            // Over the lane names, the wheel scrolls the lanes.
            if (event.offsetX < GUTTER) return;
            event.preventDefault();
            if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
              onViewport(pan(shown, event.deltaX / plotWidth));
            else onZoom(Math.exp(event.deltaY / 400), (event.offsetX - GUTTER) / plotWidth);
          }}
          onPointerDown={(event) => {
            dragged.current = 0;
            event.currentTarget.setPointerCapture(event.pointerId);
            setPointer(event);
          }}
          onPointerMove={(event) => {
            if (event.buttons === 1 && pointer) {
              dragged.current += Math.abs(pointer.clientX - event.clientX);
              if (dragged.current > 3) onViewport(pan(shown, (pointer.clientX - event.clientX) / plotWidth));
              event.currentTarget.parentElement?.scrollBy(0, pointer.clientY - event.clientY);
            }
            setPointer(event);
          }}
          onPointerLeave={() => setPointer(null)}
          onClick={(event) => {
            if (dragged.current > 3) return;
            const [lane, mark] = markAt(layout, scale, event.offsetX, event.offsetY) ?? [];
            if (!lane || !mark) return onChoose(null);
            // The longest of a mark's events is the one that ends it, or starts no later than that one would.
            onChoose({
              lane: lane.key,
              span: [mark.start, mark.count > 1 ? mark.end - mark.longest : mark.start],
            });
          }}
        />
      </div>
      {hovered && <Tooltip lines={hovered} x={pointer.clientX} y={pointer.clientY} />}
    </div>
  );
}

function describe(
  layout: Layout,
  scale: Scale,
  { offsetX: x, offsetY: y }: PointerEvent,
): [string, string] | undefined {
  const mark = markAt(layout, scale, x, y)?.[1];
  if (mark) {
    const many = `${duration(mark.longest)}, the longest of ${count(mark.count)} here, which take ${duration(mark.total)}`;
    return [
      mark.label[2],
      mark.count === 1 ? `${count(mark.longest)} ns, at ${instant(mark.start, 1)}` : many,
    ];
  }
  const placed = layout.tracks.find(({ top }) => x >= GUTTER && y >= top && y < top + TRACK);
  const value = placed?.track.last[placed.track.time.findLastIndex((time) => time <= scale.time(x))];
  return placed && value !== undefined ? [placed.title, measure(value, placed.track.unit)] : undefined;
}

function Tooltip({ lines, x, y }: { lines: [string, string]; x: number; y: number }) {
  const side = x < innerWidth / 2 ? { left: `${x + 14}px` } : { right: `${innerWidth - x + 14}px` };
  return (
    <div class="tooltip" role="tooltip" style={{ ...side, top: `${y + 16}px` }}>
      <strong>{lines[0]}</strong>
      <span>{lines[1]}</span>
    </div>
  );
}

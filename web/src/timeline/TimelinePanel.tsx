import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { count, duration, instant } from "../format";
import type { Timeline } from "../protocol";
import { draw } from "./draw";
import { GUTTER, layOut, type Mark, markAt, Scale } from "./layout";
import { FOLLOWING, pan, resolve, type Viewport, zoom } from "./viewport";

interface Props {
  timeline: Timeline;
  /** Whether new events are still coming. */
  moving: boolean;
  viewport: Viewport;
  onViewport: (viewport: Viewport) => void;
  onPlotWidth: (width: number) => void;
}

const MIN_HEIGHT = 150;

export function TimelinePanel({ timeline, moving, viewport, onViewport, onPlotWidth }: Props) {
  const canvas = useRef<HTMLCanvasElement>(null);
  const [width, setWidth] = useState(1000);
  const [pointer, setPointer] = useState<PointerEvent | null>(null);
  const layout = useMemo(() => layOut(timeline), [timeline]);
  const shown = resolve(viewport, timeline);
  const scale = new Scale(shown, width);
  const following = moving && viewport.end === null;
  const plotWidth = Math.max(width - GUTTER, 1);

  useLayoutEffect(() => {
    const element = canvas.current as HTMLCanvasElement;
    const observer = new ResizeObserver(() => {
      setWidth(element.clientWidth);
      onPlotWidth(Math.min(Math.max(element.clientWidth - GUTTER, 1), 8192));
    });
    observer.observe(element);
    return () => observer.disconnect();
  }, [onPlotWidth]);

  useLayoutEffect(() => draw(canvas.current as HTMLCanvasElement, timeline, layout, scale));

  const zoomBy = (factor: number, about = 0.5) => onViewport(zoom(shown, factor, following ? null : about));
  const togglePause = () => onViewport(following ? pan(shown, 0) : { span: viewport.span, end: null });
  const keys: Record<string, (() => void) | undefined> = {
    w: () => zoomBy(1 / 1.5),
    s: () => zoomBy(1.5),
    a: () => onViewport(pan(shown, -0.15)),
    d: () => onViewport(pan(shown, 0.15)),
    " ": moving ? togglePause : undefined,
  };
  const hovered = pointer && !pointer.buttons && markAt(layout, scale, pointer.offsetX, pointer.offsetY);

  return (
    <section class="panel timeline" aria-label="Timeline">
      <header>
        <h2>Timeline</h2>
        <span class="faint">
          <span data-testid="span">{duration(shown.end - shown.start)}</span> shown · wheel or W/S to zoom,
          drag or A/D to move
          {timeline.hidden_lanes > 0 && ` · ${count(timeline.hidden_lanes)} more lanes are not shown`}
        </span>
        {moving && (
          <button type="button" onClick={togglePause}>
            {following ? "Pause" : "Follow"}
          </button>
        )}
        <button type="button" onClick={() => onViewport(FOLLOWING)}>
          Reset
        </button>
      </header>
      <div class="scroll">
        <canvas
          ref={canvas}
          tabIndex={0}
          aria-label={`Lanes: ${layout.lanes.map((lane) => lane.title).join(", ") || "none in this span"}`}
          style={{ height: `${Math.max(layout.height + 8, MIN_HEIGHT)}px` }}
          onWheel={(event) => {
            // Over the lane names, the wheel scrolls the lanes.
            if (event.offsetX < GUTTER) return;
            event.preventDefault();
            if (Math.abs(event.deltaX) > Math.abs(event.deltaY))
              onViewport(pan(shown, event.deltaX / plotWidth));
            else zoomBy(Math.exp(event.deltaY / 400), (event.offsetX - GUTTER) / plotWidth);
          }}
          onPointerDown={(event) => event.currentTarget.setPointerCapture(event.pointerId)}
          onPointerMove={(event) => {
            if (event.buttons === 1 && pointer)
              onViewport(pan(shown, (pointer.clientX - event.clientX) / plotWidth));
            setPointer(event);
          }}
          onPointerLeave={() => setPointer(null)}
          onKeyDown={(event) => {
            const action =
              event.ctrlKey || event.metaKey || event.altKey ? undefined : keys[event.key.toLowerCase()];
            if (!action) return;
            event.preventDefault();
            action();
          }}
        />
      </div>
      {hovered && <Tooltip mark={hovered} x={pointer.clientX} y={pointer.clientY} />}
    </section>
  );
}

function Tooltip({ mark, x, y }: { mark: Mark; x: number; y: number }) {
  const side = x < innerWidth / 2 ? { left: `${x + 14}px` } : { right: `${innerWidth - x + 14}px` };
  return (
    <div class="tooltip" role="tooltip" style={{ ...side, top: `${y + 16}px` }}>
      <strong>{mark.label.short}</strong>
      <span>
        {mark.count === 1
          ? `${count(mark.longest)} ns, at ${instant(mark.start, 1)}`
          : `${duration(mark.longest)}, the longest of ${count(mark.count)} here, which take ${duration(mark.total)}`}
      </span>
    </div>
  );
}

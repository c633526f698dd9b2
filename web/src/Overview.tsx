import { useLayoutEffect, useState } from "preact/hooks";
import { drawBlindSpots, prepare } from "./canvas";
import { count, duration, instant } from "./format";
import { useCanvas, useReply } from "./hooks";
import { DOWNLOAD_FORMATS, type Overview, type Span } from "./protocol";
import type { Session } from "./session";
import { FOLLOWING, pan } from "./timeline/viewport";

const CLASSES = { compute: "Compute", comm: "Communication", copy: "Copies", idle: "Idle" };
// What a graph that was traced whole ran is not known, so it counts with the work that is not a kernel.
const WITH_GRAPHS = { ...CLASSES, copy: "Graphs and copies" };

function draw(
  canvas: HTMLCanvasElement,
  overview: Overview,
  selection: Span | null,
  shown: Span | null,
): void {
  const surface = prepare(canvas);
  const { context, width, height, theme } = surface;
  const x = (time: number) => ((time - overview.start) / (overview.end - overview.start || 1)) * width;
  const across = ([start, end]: Span, least: number): [number, number] => [
    x(start),
    Math.max(x(end) - x(start), least),
  ];
  const step = width / overview.compute.length;
  overview.compute.forEach((_, i) => {
    let top = height;
    for (const name of ["compute", "comm", "copy"] as const) {
      const tall = (overview[name][i] as number) * height;
      top -= tall;
      context.fillStyle = theme(name);
      context.fillRect(Math.floor(i * step), top, Math.floor((i + 1) * step) - Math.floor(i * step), tall);
    }
  });
  drawBlindSpots(surface, overview, (span) => across(span, 0));
  context.fillStyle = context.strokeStyle = theme("text");
  if (selection) {
    const [left, wide] = across(selection, 2);
    context.strokeRect(left, 0.5, wide, height - 1);
    context.fillStyle = theme("veil");
    context.fillRect(0, 0, left, height);
    context.fillRect(left + wide, 0, width, height);
  }
  if (shown) {
    const [left, wide] = across(shown, 3);
    context.fillStyle = theme("text");
    context.fillRect(left, 0, wide, 3);
  }
}

/** Opens the menu on arrow and letter keys, which would otherwise choose an entry and start a download. */
function openInsteadOfChoosing(event: KeyboardEvent): void {
  const menu = event.currentTarget as HTMLSelectElement;
  if (event.target !== menu || event.ctrlKey || event.metaKey || event.altKey) return;
  if (!/^(Arrow.*|Page.*|Home|End|\S)$/u.test(event.key)) return;
  event.preventDefault();
  menu.showPicker?.();
}

export function OverviewPanel({ session, hasGraphs }: { session: Session; hasGraphs: boolean }) {
  const { link, state, update } = session;
  const [canvas, width] = useCanvas();
  const [drag, setDrag] = useState<Span | null>(null);
  const { answer: overview } = useReply(
    link,
    "overview",
    { width: Math.min(width >> 1, 2000) },
    session.every(1000),
  );
  const shown: Span | null =
    state.end !== null && state.span !== null ? [state.end - state.span, state.end] : null;
  const ordered = drag && ([Math.min(...drag), Math.max(...drag)] as Span);
  useLayoutEffect(() => {
    if (overview) draw(canvas.current as HTMLCanvasElement, overview, ordered ?? state.selection, shown);
  });

  const timeAt = ({ offsetX }: PointerEvent) =>
    overview
      ? Math.round(
          overview.start + Math.min(Math.max(offsetX / width, 0), 1) * (overview.end - overview.start),
        )
      : 0;
  const download = async (format: string) => {
    session.setProblem("Preparing the download…");
    const { answer: file, error } = await link.once("download", { span: state.selection, format });
    session.setProblem(error ?? "");
    if (!file) return;
    const href = URL.createObjectURL(file);
    Object.assign(document.createElement("a"), { href, download: `streamprof${format}` }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  };

  const { selection } = state;
  const length = selection ? selection[1] - selection[0] : 0;
  return (
    <section class="panel overview" aria-label="Overview">
      <header>
        <h2>Overview</h2>
        {Object.entries(hasGraphs ? WITH_GRAPHS : CLASSES).map(([name, text]) => (
          <span key={name} class="faint">
            <i class="swatch" style={{ background: `var(--${name})` }} />
            {text}
          </span>
        ))}
        {overview && overview.gpus < overview.gpu_count && (
          <span class="faint">
            of {count(overview.gpus)} of the {count(overview.gpu_count)} GPUs
          </span>
        )}
        <span class="grow" />
        <span data-testid="selection" class={selection ? "" : "faint"}>
          {selection
            ? `Selected: ${duration(length)} from ${instant(selection[0], Math.max(length / 100, 1))}`
            : overview
              ? `Whole run: ${duration(overview.end - overview.start)}. Drag below to select a span.`
              : session.waiting}
        </span>
        {selection && (
          <button type="button" onClick={() => update({ selection: null, ...FOLLOWING })}>
            Clear
          </button>
        )}
        <select
          aria-label="Download"
          value=""
          onKeyDown={openInsteadOfChoosing}
          onChange={({ currentTarget }) => download(currentTarget.value)}
        >
          <option value="" hidden>
            Download
          </option>
          {Object.entries(DOWNLOAD_FORMATS).map(([format, text]) => (
            <option key={format} value={format}>
              {text}
            </option>
          ))}
        </select>
      </header>
      <canvas
        ref={canvas}
        aria-label="Busy time over the whole run"
        onPointerDown={(event) => {
          event.currentTarget.setPointerCapture(event.pointerId);
          setDrag([timeAt(event), timeAt(event)]);
        }}
        onPointerMove={(event) => drag && setDrag([drag[0], timeAt(event)])}
        onPointerUp={() => {
          setDrag(null);
          if (ordered && ordered[1] > ordered[0]) update({ selection: ordered, ...pan(ordered, 0) });
        }}
      />
    </section>
  );
}

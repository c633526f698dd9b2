import { useLayoutEffect, useState } from "preact/hooks";
import { prepare } from "../canvas";
import { count, duration, instant, percent, size } from "../format";
import { type Latest, useCanvas, useReply } from "../hooks";
import {
  type CollectiveRow,
  DETECTED_STEPS,
  type RankColumns,
  type Span,
  type Statistics,
} from "../protocol";
import type { Session } from "../session";
import { withOption } from "../state";
import "../styles/ranks.css";
import { type View, withStatistics } from "./view";

const GUTTER = 70;
// A rank this far from the others, as a share of the column's time, gets the full colour.
const FULL_COLOUR = 0.25;
// A smaller excess would be shown as 0.0%, so no rank is named for it.
const MIN_EXCESS = 0.0005;

const at = (values: number[], i: number) => values[i] ?? 0;
const lengthOf = (row: RankColumns, i: number) => at(row.edges, i + 1) - at(row.edges, i);

/** A straggler has more of each of these. The other ranks spend that time in collectives, waiting for it. */
const MEASURES: Record<string, (row: RankColumns, i: number) => number> = {
  "Time outside communication": (row, i) => lengthOf(row, i) - at(row.comm, i),
  "Compute time": (row, i) => at(row.compute, i),
  "Idle time": (row, i) => lengthOf(row, i) - at(row.busy, i),
};

function median(values: number[]): number {
  const sorted = values.toSorted((a, b) => a - b);
  return (at(sorted, (sorted.length - 1) >> 1) + at(sorted, sorted.length >> 1)) / 2;
}

/** Returns how far each rank is above the median rank in each column, as a share of the column's time. */
function excesses(rows: RankColumns[], measure: (row: RankColumns, i: number) => number): number[][] {
  const medians = (rows[0]?.compute ?? []).map((_, i) => median(rows.map((row) => measure(row, i))));
  return rows.map((row) => medians.map((middle, i) => (measure(row, i) - middle) / (lengthOf(row, i) || 1)));
}

function draw(canvas: HTMLCanvasElement, rows: RankColumns[], cells: number[][], worst: number): void {
  const { context, width, height, theme } = prepare(canvas);
  const tall = height / rows.length;
  cells.forEach((row, r) => {
    const wide = (width - GUTTER) / row.length;
    row.forEach((excess, i) => {
      context.globalAlpha = Math.min(Math.abs(excess) / FULL_COLOUR, 1) * 0.93 + 0.07;
      context.fillStyle = theme(excess > 0 ? "comm" : "compute");
      context.fillRect(GUTTER + i * wide, r * tall, wide - 1, tall > 6 ? tall - 1 : tall);
    });
    context.globalAlpha = 1;
    const collides = worst >= 0 && r !== worst && Math.abs(r - worst) * tall < 13;
    if (r === worst || (r % Math.ceil(16 / tall) === 0 && !collides)) {
      context.fillStyle = theme(r === worst ? "text" : "faint");
      context.fillText(`Rank ${rows[r]?.rank}`, 0, Math.min(Math.max((r + 0.5) * tall, 7), height - 6));
    }
  });
}

function Collectives({ rows, total }: { rows: CollectiveRow[]; total: number }) {
  const rate = (perSecond: number) => (perSecond ? `${size(perSecond)}/s` : "–");
  return (
    <table aria-label="Collectives">
      <thead>
        <tr>
          <th>Collectives{total > rows.length && ` (top ${rows.length} of ${count(total)})`}</th>
          <th>Size</th>
          <th>Ranks</th>
          <th title="Summed over ranks, as are the times">Count</th>
          <th>Total</th>
          <th title="Waiting for a later rank">Waiting</th>
          <th>Algorithm bandwidth</th>
          <th>Bus bandwidth</th>
        </tr>
      </thead>
      <tbody>
        {rows.map((row) => (
          <tr key={`${row.communicator} ${row.library} ${row.name} ${row.bytes} ${row.size}`}>
            <td class="clip">
              {row.name}{" "}
              <span class="faint">{row.communicator ? `id ${row.communicator}` : row.library}</span>
            </td>
            <td>{row.bytes ? size(row.bytes) : "–"}</td>
            <td>{row.size > 0 ? count(row.size) : "–"}</td>
            <td>{count(row.count)}</td>
            <td>{duration(row.total_ns)}</td>
            <td>{row.matched || row.waiting_ns ? duration(row.waiting_ns) : "–"}</td>
            <td>{rate(row.algorithm_bytes_per_second)}</td>
            <td>{rate(row.bus_bytes_per_second)}</td>
          </tr>
        ))}
      </tbody>
    </table>
  );
}

export const ranksView: View = {
  title: "Ranks",
  options: ["step", "measure"],
  useContent(props) {
    const { session, shown } = props;
    const { selection, options } = session.state;
    // It is asked even while the tab is hidden, so that the page has an answer if the server stops.
    const reply = useReply(
      session.link,
      "ranks",
      { span: selection, step: options.step ?? "" },
      session.every(shown ? 1000 : 10_000),
    );
    return withStatistics(props, (statistics) => <RanksView {...{ session, statistics, reply }} />);
  },
};

function RanksView({
  session,
  statistics,
  reply,
}: {
  session: Session;
  statistics: Statistics;
  reply: Latest<"ranks">;
}) {
  const { answer, error } = reply.current ? reply : {};
  const rows = answer?.rows ?? [];
  const [canvas, width] = useCanvas();
  const { measure: chosen = "", step = "" } = session.state.options;
  const measureName = Object.hasOwn(MEASURES, chosen) ? chosen : (Object.keys(MEASURES)[0] as string);
  const [hover, setHover] = useState("");
  const measure = MEASURES[measureName] as (typeof MEASURES)[string];
  const cells = excesses(rows, measure);
  const means = cells.map((row) => row.reduce((a, b) => a + b, 0) / row.length);
  const most = Math.max(...means);
  const worst = most >= MIN_EXCESS ? means.indexOf(most) : -1;
  useLayoutEffect(() => draw(canvas.current as HTMLCanvasElement, rows, cells, worst));

  const cellAt = ({ offsetX, offsetY, currentTarget }: MouseEvent): [RankColumns, number] | undefined => {
    const row = rows[Math.floor((offsetY / (currentTarget as HTMLElement).clientHeight) * rows.length)];
    return row && offsetX >= GUTTER
      ? [row, Math.floor(((offsetX - GUTTER) / (width - GUTTER)) * row.compute.length)]
      : undefined;
  };
  const offsets = new Map(
    session.status.processes.flatMap((one) =>
      one.clock_offset_ns ? [[one.host, one.clock_offset_ns] as const] : [],
    ),
  );
  const ranges = session.saved ? [] : statistics.ranges.rows;
  const steps = ranges.filter((row) => row.name === step || (row.count >= 2 && row.kernels));
  const columns = rows[0]?.compute.length ?? 0;
  const showCell = (row: RankColumns, i: number) => {
    const span: Span = [at(row.edges, i), at(row.edges, i + 1)];
    const middle = (span[0] + span[1]) / 2;
    session.show(span, 1.2, { subject: "work", span: [middle, middle], gpu: row.gpu, pid: row.pid });
  };
  const [worstRow, worstCells = []] = [rows[worst], cells[worst]];
  return (
    <div class="pad ranks">
      {answer?.waiting && (
        <p class={answer.stragglers.length ? "waiting warn" : "waiting"} data-testid="waiting">
          {answer.waiting}
        </p>
      )}
      <header>
        <select
          aria-label="Measure"
          value={measureName}
          onChange={(event) =>
            session.update(withOption(session.state, "measure", event.currentTarget.value))
          }
        >
          {Object.keys(MEASURES).map((name) => (
            <option key={name}>{name}</option>
          ))}
        </select>
        <select
          aria-label="Columns"
          value={step}
          onChange={(event) => session.update(withOption(session.state, "step", event.currentTarget.value))}
        >
          <option value="">by time</option>
          {(answer?.has_detected_steps || step === DETECTED_STEPS) && (
            <option value={DETECTED_STEPS}>by detected step</option>
          )}
          {steps.map(({ name }) => (
            <option key={name} value={name}>
              by {name.slice(0, 40)}
            </option>
          ))}
        </select>
        <span class="faint">
          <i class="swatch" style={{ background: "var(--comm)" }} />
          more than the median rank
        </span>
        <span class="faint">
          <i class="swatch" style={{ background: "var(--compute)" }} />
          less
        </span>
        <span class="grow" />
        <span data-testid="worst-rank">
          {hover ||
            (worstRow && (
              <button
                type="button"
                class="link"
                onClick={() => showCell(worstRow, worstCells.indexOf(Math.max(...worstCells)))}
              >
                Rank {worstRow.rank} has the most: {percent(most)} of the time above the median
              </button>
            ))}
        </span>
      </header>
      {rows.length < 2 && (
        <p class="empty">
          {answer ? "This compares the ranks of a job, and needs two or more." : (error ?? session.waiting)}
        </p>
      )}
      <canvas
        ref={canvas}
        aria-label="Ranks against time"
        style={{
          height: `${rows.length < 2 ? 0 : Math.max(Math.min(rows.length * 32, 200), rows.length)}px`,
        }}
        onPointerMove={(event) => {
          const [row, i = 0] = cellAt(event) ?? [];
          setHover(
            row
              ? `Rank ${row.rank} at ${instant(at(row.edges, i), 1e6)}: ${duration(measure(row, i))} of ${duration(lengthOf(row, i))}`
              : "",
          );
        }}
        onPointerLeave={() => setHover("")}
        onClick={(event) => {
          const [row, i = 0] = cellAt(event) ?? [];
          if (row) showCell(row, i);
        }}
      />
      {answer && answer.step_count > columns && columns > 0 && (
        <p class="faint">
          These are the latest {columns} of {count(answer.step_count)} steps.
        </p>
      )}
      {answer && answer.rank_count > rows.length && (
        <p class="faint">
          This file has {count(rows.length)} of the {count(answer.rank_count)} ranks, with the stragglers
          among them.
        </p>
      )}
      {offsets.size > 0 && (
        <p class="faint" data-testid="clocks">
          Estimated clock offsets, furthest first:{" "}
          {[...offsets]
            .sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]))
            .map(([host, ns]) => `${host} ${ns < 0 ? "−" : "+"}${duration(Math.abs(ns))}`)
            .join(", ")}
        </p>
      )}
      {answer && answer.collectives.length > 0 && (
        <Collectives rows={answer.collectives} total={answer.collective_count} />
      )}
    </div>
  );
}

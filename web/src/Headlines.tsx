// The tiles at the top: how busy the GPU is, its step, its top kernel and line, and what to fix first.

import type { ComponentChildren } from "preact";
import { count, describeCause, describeStake, duration, instant, nameGpu, percent } from "./format";
import { useWidth } from "./hooks";
import { Names } from "./names";
import type { Device, Statistics, TopKernel } from "./protocol";
import type { Session } from "./session";
import type { StatisticsReply } from "./statistics";
import type { Tab } from "./views";

type Tile = [tab: Tab, label: string, value: ComponentChildren, note: string];

const busyShares = (devices: Device[]) =>
  devices.map((one) => one.busy_ns / (one.busy_ns + one.idle_ns || 1));
const soFar = (statistics: Statistics) => (statistics.partial ? " so far" : "");

function busy(statistics: Statistics): Tile {
  const { devices, steady } = statistics;
  const sum = (key: "busy_ns" | "idle_ns") => devices.reduce((total, device) => total + device[key], 0);
  const traced = sum("busy_ns") + sum("idle_ns");
  const only = devices.length === 1 ? devices[0] : undefined;
  const [cause, shares] = [only?.idle_causes[0], busyShares(devices)];
  const overall = sum("busy_ns") / traced;
  const share = `${percent(steady?.busy_share ?? overall)} busy${statistics.coverage < 1 ? " while traced" : ""}`;
  return [
    "findings",
    only ? nameGpu(only) : devices.length ? `${count(devices.length)} GPUs` : "GPU",
    (traced ? share : "No GPU work") + soFar(statistics),
    steady
      ? `${percent(overall)} from first work to last`
      : cause
        ? `Most idle time: ${describeCause(cause).replace(/^./, (first) => first.toLowerCase())}`
        : devices.length > 1
          ? `from ${percent(Math.min(...shares))} to ${percent(Math.max(...shares))}`
          : "",
  ];
}

function stepTime({ steps }: Statistics): Tile | undefined {
  if (!steps) return undefined;
  return ["steps", "Mean step", duration(steps.mean_ns), `median ${duration(steps.p50_ns)}`];
}

/** Says which part of the run the tiles describe. */
function describeScope(statistics: Statistics, selected: boolean, ended: boolean): string {
  const { steady, start_ns, end_ns } = statistics;
  const length = duration(end_ns - start_ns);
  if (selected && !steady) return `These figures are of the selection: ${length}.`;
  if (!steady)
    return `These figures are of the whole run, with any start-up, since no step ${ended ? "repeats" : "has repeated yet"}.`;
  const leftOut = Object.entries({ "start-up": steady.startup_ns, teardown: ended ? steady.teardown_ns : 0 })
    .flatMap(([name, ns]) => (ns ? `${duration(ns)} of ${name}` : []))
    .join(" and ");
  const kept = duration(steady.end_ns - steady.start_ns);
  const from = instant(steady.start_ns, Math.max((steady.end_ns - steady.start_ns) / 100, 1));
  return `These figures are of the steady state: ${kept} of the run's ${length}${leftOut && `, without ${leftOut}`}. On the timeline it begins at ${from}.`;
}

function TopName({ rows }: { rows: TopKernel[] }) {
  const [box, width] = useWidth<HTMLSpanElement>();
  const shorts = rows.map((row) => row.short);
  return (
    <span ref={box} class="name clip" title={shorts[0]}>
      {new Names(shorts, "bold 17px").fit(shorts[0] ?? "", width)}
    </span>
  );
}

function topKernel(statistics: Statistics): Tile {
  const rows = statistics.top_kernels;
  const [top, label] = [rows[0], `Top kernel${soFar(statistics)}`];
  if (!top) return ["kernels", label, "None", statistics.counts.graph ? "Graphs were traced whole" : ""];
  const launches = top.count
    ? `in ${count(top.count)} ${top.count === 1 ? "launch" : "launches"}`
    : "started before the selection";
  return [
    "kernels",
    label,
    <TopName key="name" rows={rows} />,
    `${percent(top.share)} of kernel time${statistics.counts.graph ? " outside graphs" : ""}, ${launches}`,
  ];
}

/** The line with the most idle time or, if no line has much, the one with the most GPU time. */
function topLine(statistics: Statistics): Tile | undefined {
  const [idle] = statistics.idle_lines;
  const line = idle ?? statistics.busiest_line;
  if (!line) return undefined;
  return [
    "lines",
    idle ? `Top idle line${soFar(statistics)}: ${duration(idle.idle_ns)}` : `Top line${soFar(statistics)}`,
    <span key="line" title={line.name}>
      {line.short}
    </span>,
    idle ? (idle.reasons[0]?.text ?? "") : `${percent(line.share)} of GPU time`,
  ];
}

function fixFirst(statistics: Statistics, session: Session): Tile {
  const [finding, label] = [statistics.findings[0], `Fix first${soFar(statistics)}`];
  if (finding)
    return [
      "findings",
      label,
      <span key="title" class="warn" title={finding.title}>
        {finding.title}
      </span>,
      describeStake(finding, statistics),
    ];
  if (statistics.partial)
    return ["findings", "Fix first", session.gone ? "Not read to the end" : "Still reading…", ""];
  const idles = Math.min(...busyShares(statistics.devices)) < 0.5;
  return [
    "findings",
    label,
    session.moving && !session.state.selection ? "Nothing found so far" : "Nothing found",
    idles ? "The idle time follows no pattern: see the longest gaps" : "",
  ];
}

interface Props extends StatisticsReply {
  session: Session;
  /** Whether the statistics are those of a selection. */
  selected: boolean;
}

export function Headlines({ session, statistics, error, selected }: Props) {
  const unknown = (tab: Tab, label: string): Tile => [tab, label, "–", error ?? session.waiting];
  const stuck = session.status.pending[0];
  const line = statistics && topLine(statistics);
  const step = statistics && stepTime(statistics);
  const tiles: Record<string, Tile> = {
    busy: statistics ? busy(statistics) : unknown("findings", "GPU"),
    ...(step && { step }),
    "top-kernel": statistics ? topKernel(statistics) : unknown("kernels", "Top kernel"),
    ...(line && { "top-line": line }),
    "fix-first":
      stuck && stuck.end - stuck.start > 2e9
        ? [
            "now",
            "Stuck",
            <span key="name" class="bad">
              {stuck.short}
            </span>,
            `for ${duration(stuck.end - stuck.start)}`,
          ]
        : statistics
          ? fixFirst(statistics, session)
          : unknown("findings", "Fix first"),
  };
  return (
    <section class="headlines" aria-label="Headlines">
      <p class="faint clip" data-testid="scope">
        {statistics && describeScope(statistics, selected, session.status.ended)}
      </p>
      {Object.entries(tiles).map(([id, [tab, label, value, note]]) => (
        <button
          key={id}
          type="button"
          class={`panel tile ${id}`}
          data-testid={id}
          onClick={() => session.update({ tab })}
        >
          <span class="faint clip">{label}</span>
          <strong class="clip">{value}</strong>
          <span class="faint clip" title={note}>
            {note}
          </span>
        </button>
      ))}
    </section>
  );
}

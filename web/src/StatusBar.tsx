import type { ComponentChildren } from "preact";
import { count, duration, percent, rate } from "./format";
import type { LinkState } from "./link";
import type { Status } from "./protocol";

function describe(status: Status | undefined, link: LinkState, held: boolean): [text: string, tone: string] {
  if (link === "refused") return [status ? "Replaced by another server" : "Wrong token", "bad"];
  if (link === "silent") return ["Not responding", "bad"];
  if (!status) return ["Connecting", ""];
  if (status.exit_status !== null)
    return [`Ended with status ${status.exit_status}`, status.exit_status ? "bad" : ""];
  if (status.ended && status.mode === "live") return ["Ended", ""];
  if (link !== "open") return ["Disconnected", "bad"];
  if (status.mode === "file")
    return [status.ended ? "Recording" : `Reading: ${percent(status.progress)}`, ""];
  if (status.mode === "replay") return ["Replay of a recording", "warn"];
  if (status.paused) return ["Paused", "warn"];
  if (held) return ["Live, timeline held", "warn"];
  return [
    status.budget ? `Live in windows, on a budget of ${+(status.budget * 100).toFixed(2)}%` : "Live",
    "good",
  ];
}

export function StatusBar(props: {
  status?: Status;
  link: LinkState;
  held: boolean;
  children: ComponentChildren;
}) {
  const { status } = props;
  const [text, tone] = describe(status, props.link, props.held);
  return (
    <header class="status">
      <h1>streamprof</h1>
      <span class="clip">{status?.title}</span>
      <span class={`badge ${tone}`} role="status">
        {text}
      </span>
      {status?.hangs[0] && (
        <span class="badge bad" data-testid="hang">
          Hang for {duration(status.hangs[0].duration_ns)}
        </span>
      )}
      <span class="grow" />
      {status && (
        <>
          <span class="faint" data-testid="events">
            {count(status.events)} events, {rate(status.rate)}
          </span>
          {status.lag_ns !== null && (
            <span class="faint" title="From the end of the latest GPU work to its arrival here">
              lag {duration(status.lag_ns)}
            </span>
          )}
          <span class={status.lost ? "badge bad" : "faint"} data-testid="lost">
            {count(status.lost)} lost
          </span>
        </>
      )}
      {props.children}
    </header>
  );
}

/** Returns the first hang, the server's notices, and an explanation if the connection has a problem. */
export function explain(status: Status | undefined, link: LinkState): string[] {
  const notices = [...(status?.hangs.slice(0, 1).map((hang) => hang.text) ?? []), ...(status?.notices ?? [])];
  if (link === "refused")
    return status
      ? [
          "Another server now has this port, and this page still shows the old run. Open the new address that streamprof printed.",
        ]
      : ["Open the address that streamprof printed, with its ?token=… part."];
  if (link === "silent")
    return [
      ...notices,
      "The server has stopped answering. This is the last that it sent, and may be out of date.",
    ];
  if (link !== "closed") return notices;
  const reopen = status?.recording
    ? `To explore it all: streamprof view ${status.recording}`
    : "To keep a run next time, use --record FILE or --hold.";
  return [
    ...notices,
    `The server has gone. This is the last that it sent, and the page keeps trying. ${reopen}`,
  ];
}

export function emptyText(status: Status): string {
  if (status.ended) return "There are no timed events.";
  if (status.mode === "file") return "Reading…";
  if (status.paused) return "Tracing is paused. Resume it to see the program's work.";
  return status.processes.length
    ? "CUDA has started, but has done nothing yet."
    : "Waiting for the program to start CUDA…";
}

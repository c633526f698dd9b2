import type { ComponentChildren } from "preact";
import { count, percent, rate } from "./format";
import type { LinkState } from "./link";
import type { View } from "./protocol";

function describe(view: View | null, link: LinkState): [text: string, tone: string] {
  if (link === "refused") return ["Wrong token", "bad"];
  if (!view) return ["Connecting", ""];
  if (view.ended && view.exit_status !== null) {
    return [`Ended with status ${view.exit_status}`, view.exit_status ? "bad" : ""];
  }
  if (view.ended && view.mode === "live") return ["Ended", ""];
  if (link !== "open") return ["Disconnected", "bad"];
  if (view.mode === "file") return [view.ended ? "Recording" : "Reading the recording", ""];
  return view.mode === "replay" ? ["Replay of a recording", "warn"] : ["Live", "good"];
}

export function Status({ view, link }: { view: View | null; link: LinkState }) {
  const [text, tone] = describe(view, link);
  return (
    <header class="status">
      <h1>streamprof</h1>
      <span class="title">{view?.title}</span>
      <span class={`badge ${tone}`} role="status">
        {text}
      </span>
    </header>
  );
}

function Tile(props: {
  id: string;
  label: string;
  value: string;
  bad?: boolean;
  children: ComponentChildren;
}) {
  return (
    <div class="panel tile" data-testid={props.id}>
      <span class="faint">{props.label}</span>
      <strong class={props.bad ? "bad" : ""}>{props.value}</strong>
      <span class="faint">{props.children}</span>
    </div>
  );
}

export function Figures({ view }: { view: View }) {
  const average = view.ended || view.mode === "file";
  return (
    <section class="figures" aria-label="Figures">
      {view.gpus.map((gpu) => (
        <Tile
          key={gpu.uuid}
          id="busy"
          label={`${gpu.name} · ${gpu.uuid.slice(0, 12)}`}
          value={`${percent(gpu.busy_in_view)} busy`}
        >
          in the span shown · {percent(gpu.busy)} over the whole run
        </Tile>
      ))}
      <Tile id="rate" label={average ? "Average event rate" : "Event rate"} value={rate(view.rate)}>
        {count(view.events)} events in all
      </Tile>
      <Tile id="lost" label="Lost events" value={count(view.lost)} bad={view.lost > 0}>
        {view.lost > 0 ? "the figures here leave them out" : "none dropped at any stage"}
        {view.untimed > 0 && ` · ${count(view.untimed)} untimed`}
      </Tile>
    </section>
  );
}

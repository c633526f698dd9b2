import { useEffect, useState } from "preact/hooks";
import { Link, type LinkState } from "./link";
import type { View } from "./protocol";
import { Figures, Status } from "./Status";
import { TotalsTable } from "./TotalsTable";
import { TimelinePanel } from "./timeline/TimelinePanel";
import { FOLLOWING } from "./timeline/viewport";

function explain(view: View | null, link: LinkState): string[] {
  if (link === "refused") return ["Open the address that streamprof printed, with its ?token=… part."];
  const notices = view?.notices ?? [];
  if (link !== "closed") return notices;
  return [...notices, "The server has gone, so this is the last that it sent. Use --record to keep a run."];
}

export function App() {
  const [view, setView] = useState<View | null>(null);
  const [state, setState] = useState<LinkState>("connecting");
  const [link] = useState(() => new Link(setView, setState));
  const [viewport, setViewport] = useState(FOLLOWING);
  const [width, setWidth] = useState(1000);
  useEffect(() => link.ask({ width, ...viewport }), [link, width, viewport]);

  return (
    <main>
      <Status view={view} link={state} />
      {explain(view, state).map((notice) => (
        <p key={notice} class="panel notice" role="alert">
          {notice}
        </p>
      ))}
      {view && <Figures view={view} />}
      {view && !view.timeline && (
        <p class="panel empty">{view.ended ? "There are no timed events." : "Waiting for CUDA work…"}</p>
      )}
      {view?.timeline && (
        <>
          <TimelinePanel
            timeline={view.timeline}
            moving={view.mode !== "file" && !view.ended}
            viewport={viewport}
            onViewport={setViewport}
            onPlotWidth={setWidth}
          />
          <div class="tables">
            <TotalsTable title="Kernels" table={view.tables.kernels} />
            <TotalsTable title="API calls" table={view.tables.api} />
            <TotalsTable title="Copies and sets" table={view.tables.memory} />
          </div>
        </>
      )}
    </main>
  );
}

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Headlines } from "./Headlines";
import { useKeys, useReply } from "./hooks";
import { Link, type LinkState } from "./link";
import { Notices } from "./Notices";
import { OverviewPanel } from "./Overview";
import { useTheme, useTitle } from "./page";
import { Shortcuts } from "./Shortcuts";
import { emptyText, explain, StatusBar } from "./StatusBar";
import { type SessionInputs, useSession } from "./session";
import { DEFAULTS, useViewState } from "./state";
import { useStatistics } from "./statistics";
import { TimelinePanel } from "./timeline/TimelinePanel";
import { VIEWS } from "./views";
import { Tabs } from "./views/Tabs";

export function App() {
  const [linkState, setLinkState] = useState<LinkState>("connecting");
  const [link] = useState(() => new Link(setLinkState));
  const [state, update] = useViewState(VIEWS);
  const { answer: status, error } = useReply(link, "status", {}, 250);

  const [switching, setSwitching] = useState(false);
  const [refusal, setRefusal] = useState<string>();
  const setPaused = async (paused: boolean) => {
    setSwitching(true);
    setRefusal((await link.once("pause", { paused })).error);
    setSwitching(false);
  };

  // A different server has a different run, to which the old times, lanes and errors do not apply.
  const server = useRef<string>(undefined);
  useLayoutEffect(() => {
    if (server.current && status && server.current !== status.server) {
      update({ ...DEFAULTS, tab: state.tab, theme: state.theme });
      setRefusal(undefined);
    }
    server.current = status?.server ?? server.current;
  });

  const themeButton = useTheme(state, update);
  useTitle(status?.title);

  return (
    <main>
      <StatusBar status={status} link={linkState} held={state.end !== null}>
        {status?.pausable && linkState === "open" && (
          <button type="button" disabled={switching} onClick={() => setPaused(!status.paused)}>
            {status.paused ? "Resume tracing" : "Pause tracing"}
          </button>
        )}
        {themeButton}
        <Shortcuts />
      </StatusBar>
      <Notices texts={[...explain(status, linkState), error, refusal]} status={status} />
      {status && <Panels key={status.server} {...{ link, linkState, state, update, status }} />}
    </main>
  );
}

function Panels(inputs: SessionInputs) {
  const session = useSession(inputs);
  const { state, update, status } = session;
  const reply = useStatistics(session);
  const { statistics, error } = reply;
  // The overview is of the whole run, even while the statistics are of a selection without graphs.
  const hasGraphs = useRef(false);
  hasGraphs.current ||= !!statistics?.counts.graph;
  useKeys({ Escape: () => update(state.event ? { event: null } : { selection: null }) });
  if (!status.extent) return <p class="panel empty">{emptyText(status)}</p>;
  return (
    <>
      <Notices texts={[session.problem, error, ...(statistics?.notes ?? [])]} />
      <Headlines session={session} selected={!!state.selection} {...reply} />
      <OverviewPanel session={session} hasGraphs={hasGraphs.current} />
      <TimelinePanel session={session} />
      <Tabs session={session} {...reply} />
    </>
  );
}

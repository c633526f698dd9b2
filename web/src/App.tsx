import { useLayoutEffect, useState } from "preact/hooks";
import { Headlines } from "./Headlines";
import { useKeys, useReply } from "./hooks";
import { Link, type LinkState } from "./link";
import { OverviewPanel } from "./Overview";
import type { Status } from "./protocol";
import { Shortcuts } from "./Shortcuts";
import { emptyText, explain, StatusBar } from "./StatusBar";
import { useSession } from "./session";
import { type Update, useViewState, type ViewState } from "./state";
import { TimelinePanel } from "./timeline/TimelinePanel";
import { Tabs } from "./views/Tabs";

export function App() {
  const [linkState, setLinkState] = useState<LinkState>("connecting");
  const [link] = useState(() => new Link(setLinkState));
  const [state, update] = useViewState();
  const { answer: status } = useReply(link, "status", {}, 250);

  const [switching, setSwitching] = useState(false);
  const [refusal, setRefusal] = useState<string>();
  const setPaused = async (paused: boolean) => {
    setSwitching(true);
    setRefusal((await link.once("pause", { paused })).error);
    setSwitching(false);
  };

  const theme = state.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  // Before the children's effects, which read the colours.
  document.documentElement.dataset.theme = theme;
  const toggleTheme = () => update({ theme: theme === "dark" ? "light" : "dark" });
  useKeys({ t: toggleTheme });
  useLayoutEffect(() => {
    document.title = status ? `${status.title} · streamprof` : "streamprof";
  }, [status]);

  return (
    <main>
      <StatusBar status={status} link={linkState} held={state.end !== null}>
        {status?.pausable && linkState === "open" && (
          <button type="button" disabled={switching} onClick={() => setPaused(!status.paused)}>
            {status.paused ? "Resume tracing" : "Pause tracing"}
          </button>
        )}
        <button type="button" onClick={toggleTheme}>
          {theme === "dark" ? "Light" : "Dark"}
        </button>
        <Shortcuts />
      </StatusBar>
      <Notices texts={[...explain(status, linkState), refusal]} />
      {status && <Panels {...{ link, state, update, status }} />}
    </main>
  );
}

function Notices({ texts }: { texts: (string | undefined)[] }) {
  const shown = [...new Set(texts.filter(Boolean))];
  if (!shown.length) return null;
  return (
    <div class="panel notices scroll" role="alert">
      {shown.map((text) => (
        <p key={text}>{text}</p>
      ))}
    </div>
  );
}

function Panels({
  link,
  state,
  update,
  status,
}: {
  link: Link;
  state: ViewState;
  update: Update;
  status: Status;
}) {
  const session = useSession(link, state, update, status);
  const question = { span: state.selection, containing: state.tab === "compare" ? "" : state.filter };
  const { answer: figures, error } = useReply(
    link,
    "figures",
    question,
    session.every(state.selection ? 3000 : 700),
  );
  useKeys({ Escape: () => (session.chosen ? session.choose(null) : update({ selection: null })) });
  if (!status.extent) return <p class="panel empty">{emptyText(status)}</p>;
  return (
    <>
      <Notices texts={[session.problem, error, ...(figures?.notes ?? [])]} />
      {figures && <Headlines session={session} figures={figures} />}
      <OverviewPanel session={session} />
      <TimelinePanel session={session} />
      {figures && <Tabs session={session} figures={figures} />}
    </>
  );
}

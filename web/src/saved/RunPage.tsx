import { useMemo } from "preact/hooks";
import { count, duration } from "../format";
import { Headlines } from "../Headlines";
import { Notices } from "../Notices";
import { useTheme, useTitle } from "../page";
import type { SavedRun, SavedTimeline, Status } from "../protocol";
import { useSession } from "../session";
import { useViewState } from "../state";
import { TimelinePanel } from "../timeline/TimelinePanel";
import { SAVED_TABS, VIEWS } from "../views";
import { Choice } from "../views/Choice";
import { Tabs } from "../views/Tabs";
import { answersFrom } from "./answers";

/** The part of a server's status that the panels of this page read. */
function statusOf({ statistics, processes }: SavedRun): Status {
  const extent: Status["extent"] = [statistics.start_ns, statistics.end_ns];
  const status: Partial<Status> = { mode: "file", ended: true, extent, processes, pending: [] };
  return status as Status;
}

const titleOf = ({ title, step }: SavedTimeline) => (step === null ? title : `${title} (${count(step)})`);

export function RunPage({ run }: { run: SavedRun }) {
  const { statistics, timelines } = run;
  const [given, update] = useViewState(VIEWS);
  const state = { ...given, selection: null, event: null };
  const [link, status] = useMemo(() => [answersFrom(run), statusOf(run)], [run]);
  const session = useSession({ link, linkState: "open", state, update, status, saved: true });
  const themeButton = useTheme(state, update);
  useTitle(run.title);

  const shown = timelines.findIndex(({ span }, i) =>
    state.end === null ? i === 0 : state.end === span[1] && state.span === span[1] - span[0],
  );
  const show = (at: string) => {
    const [start, end] = (timelines[Number(at)] as SavedTimeline).span;
    update({ span: Math.max(end - start, 1), end });
  };
  const partial = statistics.partial
    ? "The source had not been read to its end when this file was saved."
    : "";
  return (
    <main class="saved">
      <header class="status">
        <h1>streamprof</h1>
        <span class="clip">{run.title}</span>
        <span class="badge" role="status">
          Saved report
        </span>
        <span class="grow" />
        <span class="faint" data-testid="length">
          {run.is_selection ? "Selection" : "Whole run"}: {duration(statistics.end_ns - statistics.start_ns)}
        </span>
        {themeButton}
      </header>
      <Notices texts={[session.problem, partial, ...run.hangs, ...statistics.notes]} />
      <Headlines {...{ session, statistics }} selected={run.is_selection} />
      <Tabs {...{ session, statistics }} tabs={run.ranks[""] ? [...SAVED_TABS, "ranks"] : SAVED_TABS} />
      {timelines.length > 0 && (
        <TimelinePanel session={session}>
          <Choice
            label="Span to show"
            titles={Object.fromEntries(timelines.map((one, i) => [i, titleOf(one)]))}
            value={String(shown)}
            onChoose={show}
          />
        </TimelinePanel>
      )}
    </main>
  );
}

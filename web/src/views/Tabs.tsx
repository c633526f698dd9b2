import { useKeys, useReply } from "../hooks";
import type { Figures } from "../protocol";
import type { Session } from "../session";
import { TABS, type Tab } from "../state";
import { CompareView } from "./CompareView";
import { FindingsView } from "./FindingsView";
import { NowView } from "./NowView";
import { RanksView } from "./RanksView";
import { TotalsView } from "./TotalsView";

export function Tabs({ session, figures }: { session: Session; figures: Figures }) {
  const { link, state, update, status } = session;
  const { tab, selection, baseline } = state;
  const tabs = Object.keys(TABS) as Tab[];
  useKeys(Object.fromEntries(tabs.map((name, i) => [i + 1, () => update({ tab: name })])));
  // Ranks are asked for even when not shown, so that the page has them if the server goes.
  const ranks = useReply(
    link,
    "ranks",
    { span: selection, step: state.step },
    session.every(tab === "ranks" ? 1000 : 10_000),
  );
  const compared = useReply(
    link,
    "compare",
    baseline && tab === "compare" ? { baseline, span: selection } : null,
    session.every(1000),
  );

  const alerts: Partial<Record<Tab, number>> = {
    findings: figures.findings.length,
    now: status.pending.length + figures.errors.length + status.snapshots.length,
  };
  const view = () => {
    if (tab === "findings") return <FindingsView session={session} figures={figures} />;
    if (tab === "now") return <NowView session={session} figures={figures} />;
    if (tab === "ranks")
      return <RanksView session={session} figures={figures} rows={ranks.answer?.rows ?? []} />;
    if (tab === "compare") return <CompareView session={session} reply={compared} />;
    return <TotalsView session={session} name={tab} table={figures[tab]} />;
  };
  return (
    <section class="panel tabs">
      <header>
        <div role="tablist">
          {tabs.map((name) => (
            <button
              key={name}
              type="button"
              role="tab"
              aria-selected={name === tab}
              onClick={() => update({ tab: name, filter: "" })}
            >
              {TABS[name]}
              {alerts[name] ? <b class="warn"> {alerts[name]}</b> : null}
            </button>
          ))}
        </div>
        <span class="grow" />
        {!["findings", "now", "ranks"].includes(tab) && (
          <input
            type="search"
            placeholder="Filter by name"
            aria-label="Filter by name"
            maxLength={500}
            value={state.filter}
            onInput={(event) => update({ filter: event.currentTarget.value })}
          />
        )}
      </header>
      <div class="scroll" role="tabpanel" aria-label={TABS[tab]}>
        {view()}
      </div>
    </section>
  );
}

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { useKeys } from "../hooks";
import type { Session } from "../session";
import { MAX_TEXT_LENGTH } from "../state";
import type { StatisticsReply } from "../statistics";
import { TABS, type Tab, VIEWS } from ".";
import type { ViewContent } from "./view";

export function Tabs({ tabs = TABS, ...props }: { session: Session; tabs?: Tab[] } & StatisticsReply) {
  const { state, update } = props.session;
  const tab = tabs.includes(state.tab) ? state.tab : "findings";
  useKeys(Object.fromEntries(tabs.map((name, i) => [i + 1, () => update({ tab: name })])));

  const [openRows, setOpenRows] = useState<Partial<Record<Tab, string>>>({});
  const contents = {} as Record<Tab, ViewContent>;
  for (const name of tabs) {
    const openRow = {
      open: openRows[name],
      onOpen: (row?: string) => setOpenRows({ ...openRows, [name]: row }),
    };
    contents[name] = VIEWS[name].useContent({ ...props, shown: name === tab, openRow });
  }
  const { body, ready } = contents[tab];
  const { filterLabel = "Filter by name" } = VIEWS[tab];

  const panel = useRef<HTMLDivElement>(null);
  const scrolled = useRef<Partial<Record<Tab, number>>>({});
  useLayoutEffect(() => {
    if (ready) panel.current?.scrollTo(0, scrolled.current[tab] ?? 0);
  }, [tab, ready]);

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
              onClick={() => update({ tab: name })}
            >
              {VIEWS[name].title}
              {contents[name].alerts ? <b class="warn"> {contents[name].alerts}</b> : null}
            </button>
          ))}
        </div>
        <span class="grow" />
        {VIEWS[tab].filterable && (
          <input
            type="search"
            placeholder={filterLabel}
            aria-label={filterLabel}
            maxLength={MAX_TEXT_LENGTH}
            value={state.filter[tab] ?? ""}
            onInput={(event) => update({ filter: { ...state.filter, [tab]: event.currentTarget.value } })}
          />
        )}
      </header>
      <div
        key={tab}
        ref={panel}
        class="scroll"
        role="tabpanel"
        aria-label={VIEWS[tab].title}
        onScroll={(event) => {
          if (ready && event.currentTarget.isConnected) scrolled.current[tab] = event.currentTarget.scrollTop;
        }}
      >
        {body}
      </div>
    </section>
  );
}

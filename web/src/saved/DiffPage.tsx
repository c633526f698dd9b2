import { useState } from "preact/hooks";
import { duration, percent } from "../format";
import { Notices } from "../Notices";
import { useTheme, useTitle } from "../page";
import type { ChangeRow, SavedDiff } from "../protocol";
import { MAX_TEXT_LENGTH, useViewState } from "../state";
import { BudgetTables } from "../steps/BudgetTables";
import { partsOf } from "../steps/budget";
import { VIEWS } from "../views";
import { Choice } from "../views/Choice";
import { CHANGE_COLUMNS, signed } from "../views/CompareView";
import { type Column, SortableTable } from "../views/SortableTable";
import { Verdict } from "../views/Verdict";

const SCALED_COLUMNS: Column<ChangeRow>[] = [
  ...CHANGE_COLUMNS.slice(0, 2),
  { title: "Total before", field: "total_before_ns", cell: (row) => duration(row.total_before_ns) },
  { title: "Total after", field: "total_after_ns", cell: (row) => duration(row.total_after_ns) },
];

function Tile(props: { id: string; label: string; values: string[]; change: number | null; note?: string }) {
  return (
    <div class="panel tile" data-testid={props.id}>
      <span class="faint clip">{props.label}</span>
      <strong class="clip">{props.values.join(" → ")}</strong>
      <span class="faint clip">
        {props.change !== null && signed(props.change, percent)} {props.note}
      </span>
    </div>
  );
}

export function DiffPage({ diff }: { diff: SavedDiff }) {
  const { before, after, kernel_total: kernels, tables } = diff;
  const [state, update] = useViewState(VIEWS);
  const [chosen, setChosen] = useState("0");
  const [open, onOpen] = useState<string>();
  const themeButton = useTheme(state, update);
  useTitle("Comparison");
  const table = tables[Number(chosen)];
  const [old, now] = [before.step, after.step];
  return (
    <main class="saved">
      <header class="status">
        <h1>streamprof</h1>
        <span class="badge" role="status">
          Saved comparison
        </span>
        <span class="grow" />
        {themeButton}
      </header>
      <Notices texts={diff.notes} />
      <section class="headlines" aria-label="Headlines">
        {old && now && (
          <Tile
            id="step"
            label="Mean steady step"
            values={[old.total_ns, now.total_ns].map(duration)}
            change={now.total_ns / (old.total_ns || 1) - 1}
          />
        )}
        <Tile
          id="busy"
          label="GPU busy"
          values={[before.busy_share, after.busy_share].map(percent)}
          change={null}
          note={[...new Set([old, now].map((step) => (step ? "steady state" : "whole run")))].join(" → ")}
        />
        <Tile
          id="kernel-time"
          label="Kernel time of the whole run"
          values={[kernels.total_before_ns, kernels.total_after_ns].map(duration)}
          change={kernels.change}
          note={kernels.change === null ? "" : "for the same work"}
        />
      </section>
      <section class="panel sides">
        <div class="columns">
          {Object.entries({ Before: before, After: after }).map(([title, side]) => (
            <section key={title} class="verdict" aria-label={title}>
              <h3>{side.title ? `${title}: ${side.title}` : title}</h3>
              <Verdict sentences={side.verdict} />
            </section>
          ))}
          {old && now && (
            <BudgetTables
              parts={partsOf([old, now], "classes")}
              budgets={[
                ["Mean step before", old],
                ["After", now],
              ]}
            />
          )}
        </div>
      </section>
      <section class="panel tabs">
        <header>
          <Choice
            label="Table"
            titles={Object.fromEntries(tables.map((one, i) => [i, one.title]))}
            value={chosen}
            onChoose={setChosen}
          />
          <span class="faint grow">{table?.scaled && "Changes are for the same amount of work."}</span>
          <input
            type="search"
            placeholder="Filter by name"
            aria-label="Filter by name"
            maxLength={MAX_TEXT_LENGTH}
            value={state.filter[state.tab] ?? ""}
            onInput={(event) => update({ filter: { [state.tab]: event.currentTarget.value } })}
          />
        </header>
        <div key={chosen} class="scroll">
          <SortableTable
            {...{ open, onOpen }}
            session={{ state, update, saved: true }}
            table={table ?? { rows: [], names: 0 }}
            listed={false}
            columns={table?.scaled ? SCALED_COLUMNS : CHANGE_COLUMNS}
            empty="Neither run has anything to compare."
          />
        </div>
      </section>
    </main>
  );
}

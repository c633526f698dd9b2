import { type ComponentChildren, Fragment } from "preact";
import { useMemo, useRef } from "preact/hooks";
import { colourOf } from "../colours";
import { count } from "../format";
import { useWidth } from "../hooks";
import { matcher, Names } from "../names";
import type { Session } from "../session";
import { listingOf } from "../state";

interface Named {
  name: string;
  short: string;
}

export interface Column<T> {
  title: string;
  cell: (row: T) => ComponentChildren;
  /** The numeric field to sort by, if it can be sorted. */
  field?: keyof T & string;
  /** Whether it is hidden in a narrow window. */
  minor?: boolean;
  /** Whether it holds words, which are aligned to the left and cut if they are long. */
  words?: boolean;
}

/** Which row is expanded. `Tabs` holds this, so that it survives a change of tab. */
export interface OpenRow {
  open: string | undefined;
  onOpen: (name: string | undefined) => void;
}

interface Props<T> extends OpenRow {
  session: Pick<Session, "state" | "update" | "saved">;
  /** The rows that the server sent, and how many it chose them from. */
  table: { rows: T[]; names: number };
  /** Whether the server chose them by the current filter and sort. */
  listed: boolean;
  /** More names that the shortened names must be distinguishable from. */
  others?: Named[];
  columns: Column<T>[];
  /** The text to show if there are no rows and no filter. */
  empty: string;
  /** What an expanded row shows under its whole name. */
  more?: (row: T) => ComponentChildren;
}

// The width in pixels of the colour swatch and the cell's padding.
const NAME_CELL_MARGIN = 36;

/** While `key` stays the same and is not null, rows keep their places, and new ones go last. */
function useSteadyOrder<T extends Named>(rows: T[], key: string | null): T[] {
  const last = useRef({ key, rows });
  const places = new Map(last.current.rows.map((row, at) => [row.name, at]));
  const place = (row: T) => places.get(row.name) ?? places.size;
  const steady = key !== null && key === last.current.key;
  last.current = { key, rows: steady ? rows.toSorted((a, b) => place(a) - place(b)) : rows };
  return last.current.rows;
}

/** Rows keep the given order until a heading is clicked. While a row is expanded, they do not move. */
export function SortableTable<T extends Named>(props: Props<T>) {
  const { session, table, listed, others = [], columns, open, onOpen, more } = props;
  const { state, update } = session;
  const { containing, order, descending } = listingOf(state);
  const [nameCell, nameWidth] = useWidth<HTMLTableCellElement>();
  const shorts = JSON.stringify([...new Set([...others, ...table.rows].map((row) => row.short))].sort());
  const names = useMemo(() => new Names(JSON.parse(shorts), "13px"), [shorts]);

  const matches = matcher(containing);
  const field = columns.find((column) => column.field === order)?.field;
  const ascending = (a: T, b: T) =>
    order === "short" ? a.short.localeCompare(b.short) : field ? Number(a[field]) - Number(b[field]) : 0;
  const sorted = table.rows
    .filter((row) => matches(row.name, row.short))
    .sort((a, b) => (descending ? -1 : 1) * ascending(a, b));
  const isOpen = sorted.some((row) => row.name === open);
  const rows = useSteadyOrder(
    sorted,
    isOpen ? JSON.stringify([containing, order, descending, listed, state.selection]) : null,
  );

  const heading = (title: string, by: string | undefined) => {
    const downwards = by === order ? !descending : by !== "short";
    const sort = () => update({ sort: { ...state.sort, [state.tab]: `${downwards ? "-" : ""}${by}` } });
    return by ? (
      <button type="button" onClick={sort}>
        {title}
      </button>
    ) : (
      title
    );
  };
  const sortOf = (by: string | undefined) =>
    by === order ? (descending ? "descending" : "ascending") : undefined;
  const classOf = (column: Column<T>) =>
    [column.minor && "minor", column.words && "words"].filter(Boolean).join(" ") || undefined;
  const [sent, all] = [table.rows.length, table.names].map(count);
  return (
    <>
      <table class="sortable">
        <thead>
          <tr>
            <th ref={nameCell} aria-sort={sortOf("short")}>
              {heading("Name", "short")}
            </th>
            {columns.map((column) => (
              <th key={column.title} class={classOf(column)} aria-sort={sortOf(column.field)}>
                {heading(column.title, column.field)}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <Fragment key={row.name}>
              <tr class="row">
                <td>
                  <button
                    type="button"
                    class="name clip"
                    title={row.short}
                    aria-expanded={open === row.name}
                    onClick={() => onOpen(open === row.name ? undefined : row.name)}
                  >
                    <i class="swatch" style={{ background: colourOf(row.name) }} />
                    {names.fit(row.short, nameWidth - NAME_CELL_MARGIN)}
                  </button>
                </td>
                {columns.map((column) => (
                  <td key={column.title} class={classOf(column)}>
                    {column.cell(row)}
                  </td>
                ))}
              </tr>
              {open === row.name && (
                <tr class="more">
                  <td colSpan={columns.length + 1}>
                    <code>{row.name}</code>
                    {more?.(row)}
                  </td>
                </tr>
              )}
            </Fragment>
          ))}
        </tbody>
      </table>
      {rows.length === 0 && <p class="empty">{containing ? "No name has that in it." : props.empty}</p>}
      {table.names > table.rows.length && (
        <p class="faint pad">
          {session.saved
            ? `This file has only the top ${sent} of ${all} rows.`
            : listed
              ? `These are the first ${sent} of ${all}. Filter or sort to find others.`
              : `This covers only the ${sent} of ${all} rows that the server last sent.`}
        </p>
      )}
    </>
  );
}

export function ShareBar({ share, children }: { share: number; children: ComponentChildren }) {
  return (
    <span class="share" style={{ "--share": `${share * 100}%` }}>
      {children}
    </span>
  );
}

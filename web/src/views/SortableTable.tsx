import { type ComponentChildren, Fragment } from "preact";
import { useState } from "preact/hooks";
import { colourOf } from "../colours";

export interface Column<T> {
  title: string;
  cell: (row: T) => ComponentChildren;
  /** What to sort by, if it can be. */
  value?: (row: T) => number;
}

interface Props<T> {
  rows: T[];
  columns: Column<T>[];
  /** What a row opens to, under its whole name. */
  more?: (row: T) => ComponentChildren;
}

/** Rows stay in the order given until a heading is clicked. */
export function SortableTable<T extends { name: string; short: string }>({ rows, columns, more }: Props<T>) {
  const [[by, sign], setOrder] = useState(["", -1]);
  const [open, setOpen] = useState<string | null>(null);
  const value = columns.find((column) => column.title === by)?.value;
  const sorted = rows.toSorted(
    (a, b) => sign * (by === "Name" ? a.short.localeCompare(b.short) : value ? value(a) - value(b) : 0),
  );
  const heading = (title: string, sortable: boolean) => (
    <th key={title} aria-sort={title === by ? (sign < 0 ? "descending" : "ascending") : undefined}>
      {sortable ? (
        <button
          type="button"
          onClick={() => setOrder([title, title === by ? -sign : title === "Name" ? 1 : -1])}
        >
          {title}
        </button>
      ) : (
        title
      )}
    </th>
  );
  return (
    <table>
      <thead>
        <tr>{[heading("Name", true), ...columns.map((column) => heading(column.title, !!column.value))]}</tr>
      </thead>
      <tbody>
        {sorted.map((row) => (
          <Fragment key={row.name}>
            <tr class="row">
              <td>
                <button
                  type="button"
                  class="name clip"
                  aria-expanded={open === row.name}
                  onClick={() => setOpen(open === row.name ? null : row.name)}
                >
                  <i class="swatch" style={{ background: colourOf(row.name) }} />
                  {row.short}
                </button>
              </td>
              {columns.map((column) => (
                <td key={column.title}>{column.cell(row)}</td>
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
  );
}

export function ShareBar({ share, children }: { share: number; children: ComponentChildren }) {
  return (
    <span class="share" style={{ "--share": `${share * 100}%` }}>
      {children}
    </span>
  );
}

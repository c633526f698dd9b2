import { useRef } from "preact/hooks";
import { useKeys } from "./hooks";
import { TABS } from "./views";

const SHORTCUTS = [
  ["W S or wheel", "Zoom in and out"],
  ["A D or drag", "Move left and right"],
  ["Space", "Hold or follow a live timeline"],
  ["R", "Reset the timeline"],
  ["← →", "On the timeline: choose the lane's previous or next event"],
  ["↑ ↓", "On the timeline: choose an event in the lane above or below"],
  ["← → ↑ ↓", "On the flame graph: go to another bar"],
  ["Enter, Backspace, Home", "On the flame graph: zoom in, out by one frame, and all the way out"],
  ["← →, Home, End, Enter", "On the steps: go to another step, and show it in the timeline"],
  ["F", "Zoom to the chosen event"],
  ["M", "Select the span that is shown"],
  ["/", "Search"],
  ["N, Shift+N", "Next and previous match"],
  [`1 to ${Math.min(TABS.length, 9)}`, "Switch tab"],
  ["Esc", "Close the details, then clear the selection"],
  ["T", "Light or dark"],
  ["?", "This list"],
];

export function Shortcuts() {
  const dialog = useRef<HTMLDialogElement>(null);
  const open = () => dialog.current?.showModal();
  useKeys({ "?": open });
  return (
    <>
      <button type="button" onClick={open}>
        Shortcuts
      </button>
      <dialog ref={dialog} aria-label="Shortcuts" onKeyDown={(event) => event.stopPropagation()}>
        <dl>
          {SHORTCUTS.map(([keys, action]) => (
            <div key={keys}>
              <dt>{keys}</dt>
              <dd>{action}</dd>
            </div>
          ))}
        </dl>
        <button type="button" onClick={() => dialog.current?.close()}>
          Close
        </button>
      </dialog>
    </>
  );
}

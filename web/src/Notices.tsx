import type { Status } from "./protocol";

export function Notices({ texts, status }: { texts: (string | undefined)[]; status?: Status }) {
  const shown = [...new Set(texts.filter(Boolean))];
  if (!shown.length) return null;
  const codes = new Map(status?.notices.map((text, i) => [text, `Notice code: ${status.notice_codes[i]}`]));
  return (
    <div class="panel notices scroll" role="alert">
      {shown.map((text) => (
        <p key={text} title={text && codes.get(text)}>
          {text}
        </p>
      ))}
    </div>
  );
}

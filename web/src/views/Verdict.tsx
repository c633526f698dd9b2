export function Verdict({ sentences: [first, ...rest] }: { sentences: string[] }) {
  return (
    <p>
      <strong>{first}</strong> {rest.join(" ")}
    </p>
  );
}

"""The public event stream, at /stream: its frames, its server and its client. docs/stream.md describes it."""

"""The server: the dashboard and the event stream."""

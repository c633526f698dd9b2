"""The server's half of the dashboard. The page asks questions over /view, and gets pixels' worth of answers."""

"""The parts of a recording, which `recording_reader` and `recording_writer` put together."""

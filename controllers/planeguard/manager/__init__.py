"""The operator process: settings, wiring, probes, metrics and shutdown."""

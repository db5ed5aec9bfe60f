"""OpenTelemetry. The process that drives a run makes all the spans, from the events that every host writes."""

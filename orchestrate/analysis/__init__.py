"""Looking back on a run: what took its time and money, and what became of each task. Nothing here writes."""

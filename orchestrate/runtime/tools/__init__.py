"""The tools that agents coordinate with. Each is bound to the actor that calls it, which is how senders are known."""

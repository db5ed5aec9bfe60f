"""What each kind of agent does between its turns: lead, teammate, subagent, guest and chat."""

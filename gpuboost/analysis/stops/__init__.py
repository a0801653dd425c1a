"""Why trees stopped: a replay of the fit, a search of every leaf, and trials with looser controls."""

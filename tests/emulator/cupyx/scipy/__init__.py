"""Like the real package, this one does not import `sparse` until it is asked to."""

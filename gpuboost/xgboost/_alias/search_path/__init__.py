"""The folder that `install` adds to `sys.path`. Whatever else it held would become a top-level module too."""

"""The tables that gather all runs. A file here that defines a `Table` adds one."""

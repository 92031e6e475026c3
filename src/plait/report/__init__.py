"""What `explain` shows. One report of plain data (`schema`) feeds the tables and the page.

Start at `gathering`, which fills the report in. `terminal` and `page` only read it.
"""

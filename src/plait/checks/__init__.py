"""Checks on values that exist only when a program runs, such as a computed index.

No back end knows of them. A check is a marker op (`ops`) that transforms carry along (`guards`).
Before a program is compiled, those that always pass are dropped (`intervals`), and the others
become ordinary ops that give two more results (`lowering`), which are read after each run
(`failures`). A module that is printed has no checks.
"""

"""What `explain` shows. One report of plain data (`schema`) feeds the tables and the page."""

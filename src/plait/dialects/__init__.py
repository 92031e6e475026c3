"""What each op is: one record per op, with its name, traits and type rule."""

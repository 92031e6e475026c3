"""Sharding propagation: from a few annotations to a sharding for every value.

Start at `pipelines`, which lists the passes in order, and then read `propagation.solve`.

- The core: `rules` gives each op's factors, and `steps` makes a step of each op. `engine` runs the
  steps to a fixed point, in the order of `priorities`. `strategies` takes one step, on the axes
  that `projection` puts on each factor. `causes` says afterwards why each value is as it is.
- Before and after it: `calls`, `computations`, `constants`, `constraints`, `edges`, `groups` and
  `cleanup` each prepare one kind of op and restore it. `reshards` writes out the changes of layout,
  helped by `agreement` and `unreduced`.
- Under them all: `table` reads and writes shardings by value, `flows` says which values a loop or a
  branch hands on, and `editing` rewrites a module.
"""

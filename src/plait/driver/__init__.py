"""From a module to something that runs: pass names, back ends and `compile`."""

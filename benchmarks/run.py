"""The benchmarks of the engine and the scope, as Markdown: `python benchmarks/run.py [--peers]`."""

import sys

import against_c
import against_peers
import auto_costs
import batches
import engine_costs
import fitting
import live_scope
import stiff
import wide

if __name__ == "__main__":
    against_c.main()
    engine_costs.main()
    wide.main()
    batches.main("--peers" in sys.argv)
    auto_costs.main()
    fitting.main()
    live_scope.main()
    if "--peers" in sys.argv:
        against_peers.main()
        stiff.main()

"""The code of the solver `auto`: the tests of each RK4 step, and the steps that redo one."""

import os
import signal
import sys

import pytest
import verifying
from hypothesis import settings

# A suite that is started in the background would otherwise ignore Ctrl-C, as would its children.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ["QT_QPA_PLATFORM"] = "offscreen"
# Without bytecode, each command that a test starts takes half a second longer.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
verifying.after_each_pass()


@pytest.fixture(params=[True, False], ids=["compiled", "interpreted"])
def compiled(request):
    return request.param


@pytest.fixture
def compiles(monkeypatch):
    """A list that grows by one with each compile."""
    from blockloop.engine.backend.llvm import jit

    made, original = [], jit.MachineCode.__init__

    def counted(self, source, exports, solver="", **options):
        made.extend([solver] if solver else [])
        original(self, source, exports, solver, **options)

    monkeypatch.setattr(jit.MachineCode, "__init__", counted)
    return made


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command line. Returns its output, or its message if it fails."""
    from blockloop.cli.main import main

    monkeypatch.chdir(tmp_path)

    def run(line, fails=False):
        monkeypatch.setattr(sys, "argv", ["blockloop", *line.split()])
        with pytest.raises(SystemExit) as end:
            main()
        assert bool(end.value.code) == fails, end.value.code
        return end.value.code if fails else capsys.readouterr().out

    return run

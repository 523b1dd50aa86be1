"""What a block and a diagram are, and how they run.

The rest of the package may use these names alone. Graphs, plans and machine code stay inside.
"""

from .compiler import compile
from .errors import (
    DiagramError,
    Interrupted,
    Origin,
    SimulationError,
    StopRun,
    listed,
    shown,
    suggest,
    whole_number,
)
from .export.files import export_c
from .frontend.columns import Columns, Display
from .frontend.cycles import Loop
from .frontend.loop_faults import SampledLoopWarning
from .frontend.model import WHOLE, Instance, Model
from .frontend.parameter_table import ParameterTable, Structural
from .host.files import (
    FileKind,
    PathLike,
    check_writable,
    claim,
    has_content,
    one_command,
    protect,
    replacing,
)
from .host.forks import held_during_fork
from .host.installed import is_local
from .host.interrupts import postponing_ctrl_c, restoring_ctrl_c
from .host.text import decode_text
from .host.views import figure_of, svg_of
from .model.arithmetic import CONSTANTS, parse_arithmetic, without_comments
from .model.block import (
    Block,
    Trait,
    defined_types,
    field_values,
    fields_of,
    is_library,
    port_names,
)
from .model.context import Context
from .model.diagram import Diagram, Entry, Subsystem, read_inputs
from .model.fields import (
    REQUIRED,
    UNTRACED,
    VERBATIM,
    Array,
    Delay,
    Duration,
    Field,
    Limit,
    NonNegativeArray,
    Positive,
    PositiveArray,
    Signal,
    Time,
    to_array,
)
from .model.formula import PARAMETER, Formula, has_formula, map_leaves
from .model.handles import resolve_handles
from .model.nan import keep_nan, refuse_nan
from .model.nesting import MAX_DEPTH, count_blocks
from .model.parameters import Definition, Parameter
from .model.poles import growth_rates
from .model.ports import Input, LiteralValue, Output, Recorder, Variadic, numbered_ports
from .model.settings import DEFAULTS, ENDLESS, MAX_TICKS, Settings, read_option, read_seconds
from .model.signals import Port, Wire, block_of, names_in
from .model.timing import FINE_STEP, TOLERANCE, Clock, format_time, parse_time
from .model.variables import Role, VariableKey
from .numerics import active_set, history
from .numerics.control_flow import ControlFlow
from .numerics.feedback import closed_loop, connected
from .numerics.solvers import SOLVERS
from .runtime.cases import Cases
from .runtime.derivation import Perturbation
from .runtime.derived_cycle import singular_loop
from .runtime.ensemble import Ensemble
from .runtime.equations import Affine, Equations
from .runtime.faults import Fault
from .runtime.gpu import Device
from .runtime.lanes import Lockstep
from .runtime.operating_point import PAST, OperatingPoint, Unknown
from .runtime.recording import allocate
from .runtime.recurrence import Recurrence
from .runtime.result import Result, select_columns
from .runtime.result_files import RESULT_FILE, matlab_name, save_table, unique_names, write_npz
from .runtime.simulation import Simulation, Snapshot, simulate
from .runtime.solver_report import SolverReport
from .runtime.staggered import StaggeredLanes
from .tracing.traceable import assemble
from .tracing.traced import is_live, is_zero, plain

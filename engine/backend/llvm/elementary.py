"""The element-wise operations as LLVM code, for scalars and vectors alike.

The common transcendental functions are polynomials, good to about 2 ulp: quicker than a call into
C's library, and the same bits in every lane. The library takes the rare arguments and functions.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from decimal import Decimal, localcontext

from ...ir import hashing, ops
from ...ir.ops import Op
from .builder import Code, Value, vector

_ROUNDER = 1.5 * 2**52
"""Adding this rounds to a whole number, which then stands in the low bits."""
_SIGN = -(2**63)


def _split(constant: str, factor: str, parts: int, bits: int) -> list[float]:
    """Floats that sum to a constant; all but the last are short, so their products are exact."""
    with localcontext(prec=60):
        rest, pieces = Decimal(constant) * Decimal(factor), []
        for _ in range(parts - 1):
            mantissa, exponent = math.frexp(float(rest))
            pieces.append(math.ldexp(round(mantissa * 2**bits), exponent - bits))
            rest -= Decimal(pieces[-1])
        return [*pieces, float(rest)]


_HALF_PI = _split("3.14159265358979323846264338327950288419716939937510582097494", "0.5", 4, 27)
_LN2 = _split("0.693147180559945309417232121458176568075500134360255254120680", "1", 2, 40)
_PI_REST = math.sin(math.pi)

# Chebyshev fits on the reduced ranges, lowest power first. tests/engine checks their accuracy.
_SIN = [
    -0.16666666666666666,
    0.008333333333330946,
    -0.0001984126983675497,
    2.755731610068303e-06,
    -2.5051131455427946e-08,
    1.5918101230274118e-10,
]
_COS = [
    -0.5,
    0.04166666666666664,
    -0.0013888888888880767,
    2.480158729368715e-05,
    -2.755731556415141e-07,
    2.0875886390883725e-09,
    -1.1367978191553175e-11,
]
_EXPM1 = [
    0.5,
    0.1666666666666667,
    0.04166666666666667,
    0.008333333333326136,
    0.0013888888888883748,
    0.00019841269874820627,
    2.4801587325547743e-05,
    2.7557255400206422e-06,
    2.75572736431103e-07,
    2.5105217004720745e-08,
    2.0914686968086876e-09,
]
_ATAN = [
    -0.3333333333333333,
    0.19999999999995516,
    -0.14285714284665682,
    0.11111111015187018,
    -0.0909090457530649,
    0.07692183125376892,
    -0.06664510525508936,
    0.05858140904866321,
    -0.05085407834589452,
    0.039230447784792254,
    -0.019175404711104006,
]
_LOG = [
    0.666666666666667,
    0.39999999999899444,
    0.2857142862600327,
    0.22222211130259878,
    0.18182889455674947,
    0.15331710618210728,
    0.14616585424889078,
]


_fma = Value.fma


def _polynomial(x: Value, coefficients: Sequence[Value | float]) -> Value:
    """Estrin's scheme, whose chain of dependent operations is short."""
    while len(coefficients) > 1:
        pairs = zip(coefficients[::2], coefficients[1::2], strict=False)
        rest = coefficients[-1:] if len(coefficients) % 2 else []
        coefficients, x = [*(_fma(x, high, low) for low, high in pairs), *rest], x * x
    return x.like(coefficients[0])


def _library(name: str, *args: Value) -> Value:
    code = args[0].code
    lanes = [[arg.lane(number) for arg in args] for number in range(args[0].width)]
    return code.gather([code.external(name, "double", 1, *lane) for lane in lanes])


def _defined(name: str, body: Callable[..., Value], args: Sequence[Value], hints: str) -> Value:
    """Call a function of the module, which `body` writes on first use."""
    code, width = args[0].code, args[0].width
    name = f"{name}.{width}"
    if name not in code.module.parts:
        parameters = {f"a{i}": vector("double", width) for i in range(len(args))}
        inner = Code(code.module, name, parameters)
        inner.finish(body(*map(inner.parameter, inner.parameters)), hints=f"memory(none) {hints}")
    return code.call(f"@{name}", "double", width, *args)


def _unless(rare: Value, usual: Value, name: str, *args: Value) -> Value:
    """`usual`, but the library's function in the lanes that are `rare`."""
    code = usual.code
    before = code.label
    with code.when(rare.any(), rare=True):
        call = functools.partial(_library, name)
        exact = _defined(f"library.{name}", call, args, "cold noinline")
        mended, inside = rare.select(exact, usual), code.label
    sources = f"[{usual.name}, %{before}], [{mended.name}, %{inside}]"
    return code.emit(f"phi {vector('double', usual.width)} {sources}", "double", usual.width)


def _sine_and_cosine(x: Value) -> tuple[Value, Value]:
    shifted = _fma(x, 2 / math.pi, _ROUNDER)
    turns, quadrant = shifted - _ROUNDER, shifted.bits
    for part in _HALF_PI:
        x = _fma(turns, -part, x)
    square = x * x
    sine = _fma(x * square, _polynomial(square, _SIN), x)
    cosine = _fma(square, _polynomial(square, _COS), 1.0)
    odd = (quadrant & 1).compare("ne", 0)
    return (
        (odd.select(cosine, sine).bits ^ ((quadrant << 62) & _SIGN)).bits,
        (odd.select(sine, cosine).bits ^ (((quadrant + 1) << 62) & _SIGN)).bits,
    )


def _trigonometric(name: str, x: Value) -> Value:
    sine, cosine = _sine_and_cosine(x)
    usual = {"sin": sine, "cos": cosine, "tan": sine / cosine}[name]
    return _unless(abs(x) > 2.0**26, usual, name, x)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    """A power of two p and a small e, with exp(x) = p (1 + e)."""
    shifted = _fma(x, 1 / math.log(2), _ROUNDER)
    for part in _LN2:
        x = _fma(shifted - _ROUNDER, -part, x)
    return ((shifted.bits + 1023) << 52).bits, _fma(x * x, _polynomial(x, _EXPM1), x)


def _exp(x: Value) -> Value:
    power, excess = _exp_parts(x)
    vanishes = x < -746.0
    usual = vanishes.select(0.0, _fma(power, excess, power))
    return _unless((abs(x) > 708.0) ^ vanishes, usual, "exp", x)


def _small_expm1(x: Value) -> Value:
    power, excess = _exp_parts(x)
    return _fma(power, excess, power - 1.0)


def _expm1(x: Value) -> Value:
    return _unless(x > 708.0, _small_expm1((x < -40.0).select(-40.0, x)), "expm1", x)


def _tanh(x: Value) -> Value:
    size = abs(x)
    excess = _small_expm1((size > 20.0).select(20.0, size) * 2.0)
    return (excess / (excess + 2.0)).intrinsic("copysign", x)


def _hyperbolic(name: str, x: Value) -> Value:
    excess = _small_expm1(abs(x))
    sinh = ((excess + excess / (excess + 1.0)) * 0.5).intrinsic("copysign", x)
    cosh = (excess + 1.0) * 0.5 + x.like(0.5) / (excess + 1.0)
    return _unless(abs(x) > 708.0, sinh if name == "sinh" else cosh, name, x)


def _log(x: Value) -> Value:
    # x = 2^k m, with m between sqrt(1/2) and sqrt(2); log m = 2 atanh((m - 1) / (m + 1)).
    root_half = 0x3FE6A09E667F3BCD
    moved = x.bits + (hashing.ONE_BITS - root_half)
    k = ((moved >> 52) | 0x4330000000000000).bits - (2.0**52 + 1023)
    f = ((moved & (2**52 - 1)) + root_half).bits - 1.0
    s = f / (f + 2.0)
    tail = _fma(s, s * s * _polynomial(s * s, _LOG) - f, k * _LN2[1])
    usual = _fma(k, _LN2[0], f + tail)
    return _unless(x.compare("ult", 2.0**-1022) | (x > 1e308), usual, "log", x)


def _log1p(x: Value) -> Value:
    rounded = x + 1.0
    usual = _log(rounded) + (x - (rounded - 1.0)) / rounded
    return _unless(x.compare("ule", -1.0) | (x > 1e308), usual, "log1p", x)


def _asinh(x: Value) -> Value:
    usual = _log1p(abs(x) + x * x / ((x * x + 1.0).intrinsic("sqrt") + 1.0))
    return _unless(abs(x) > 1e150, usual.intrinsic("copysign", x), "asinh", x)


def _atan2(y: Value, x: Value) -> Value:
    steep = abs(y) > abs(x)
    low, high = steep.select(abs(x), abs(y)), steep.select(abs(y), abs(x))
    # Past tan(pi/8), measure the angle from the diagonal.
    diagonal = low > high * (math.sqrt(2) - 1)
    over = diagonal.select(low - high, low)
    under = diagonal.select(low + high, high.compare("oeq", 0.0).select(1.0, high))
    ratio = over / under
    left = x.bits < 0
    eighths = diagonal.select(1.0, 0.0)
    eighths = steep.select(2.0 - eighths, eighths)
    eighths = left.select(4.0 - eighths, eighths)
    ratio = (steep ^ left).select(-ratio, ratio)
    square = ratio * ratio
    angle = _fma(ratio * square, _polynomial(square, _ATAN), _fma(eighths, _PI_REST / 4, ratio))
    usual = _fma(eighths, math.pi / 4, angle).intrinsic("copysign", y)
    return _unless(high > 1e307, usual, "atan2", y, x)


def _other_side(x: Value) -> Value:
    return ((1.0 - x) * (x + 1.0)).intrinsic("sqrt")


def _hypot(a: Value, b: Value) -> Value:
    square = _fma(a, a, b * b)
    is_zero = (abs(a) + abs(b)).compare("oeq", 0.0)
    rare = (square.compare("ult", 1e-290) ^ is_zero) | (square > 1e300)
    return _unless(rare, square.intrinsic("sqrt"), "hypot", a, b)


def _fmod(a: Value, b: Value) -> Value:
    size, period = abs(a), abs(b)
    count = (size / period).intrinsic("trunc")
    rest = (-count).intrinsic("fma", period, size)
    # The quotient may have been rounded up to the next whole number.
    usual = (rest < 0.0).select(rest + period, rest).intrinsic("copysign", a)
    return _unless(count.compare("uge", 2.0**52) | (period > 1e308), usual, "fmod", a, b)


def _random(a: Value, b: Value) -> Value:
    def signed(number: int) -> int:
        return number - (number >> 63 << 64)

    def mix(bits: Value) -> Value:
        for shift, factor in hashing.MIX:
            bits = (bits ^ (bits >> shift)) * signed(factor)
        return bits

    bits = mix(mix(a.bits) ^ mix(b.bits + signed(hashing.GOLDEN)))
    return ((bits >> 12) | hashing.ONE_BITS).bits - hashing.BELOW_ONE


_FUNCTIONS: dict[Op, Callable[..., Value]] = {
    **{op: functools.partial(_library, str(op)) for op in ops.MATH},
    **{op: functools.partial(_trigonometric, str(op)) for op in (Op.SIN, Op.COS, Op.TAN)},
    **{op: functools.partial(_hyperbolic, str(op)) for op in (Op.SINH, Op.COSH)},
    Op.ASIN: lambda x: _atan2(x, _other_side(x)),
    Op.ACOS: lambda x: _atan2(_other_side(x), x),
    Op.ATAN: lambda x: _atan2(x, x.like(1.0)),
    Op.ATAN2: _atan2,
    Op.ASINH: _asinh,
    Op.EXP: _exp,
    Op.EXPM1: _expm1,
    Op.TANH: _tanh,
    Op.LOG: _log,
    Op.LOG1P: _log1p,
    Op.HYPOT: _hypot,
    Op.FMOD: _fmod,
    Op.RANDOM: _random,
}
_ARITHMETIC = {Op.ADD: "fadd", Op.SUB: "fsub", Op.MUL: "fmul", Op.DIV: "fdiv"}
_TESTS = {Op.LT: "olt", Op.LE: "ole", Op.EQ: "oeq", Op.NE: "une"}


def operation(op: Op, args: Sequence[Value], inline: bool) -> Value:
    """An element-wise operation. Where code is long, a call compiles quicker than a copy."""
    first = args[0]
    if op in _ARITHMETIC:
        return first.binary(_ARITHMETIC[op], args[1])
    if op in _TESTS:
        return first.compare(_TESTS[op], args[1]).cast("uitofp", "double")
    if op is Op.SELECT:
        return first.compare("une", 0.0).select(args[1], args[2])
    if op in ops.EXACT:
        return first.intrinsic(str(op), *args[1:])
    if op in _FUNCTIONS:
        return _defined(str(op), _FUNCTIONS[op], args, "alwaysinline" if inline else "noinline")
    return -first if op is Op.NEG else first

"""Exported MPCs on emulated Cortex-M chips: `python benchmarks/cortex_m.py`.

It needs Debian's qemu-system-arm, gcc-arm-none-eabi and libnewlib-arm-none-eabi.
"""

import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from timing import table

import blockloop as bl

DRIVER = Path(__file__).parent / "c/cortex_m.c"
CHIPS = {
    "M4": ("float32", "mps2-an386", "-mcpu=cortex-m4 -mfpu=fpv4-sp-d16"),
    "M7": ("float64", "mps2-an500", "-mcpu=cortex-m7 -mfpu=fpv5-d16"),
}
CASES = [
    ("crane_mpc", {}),
    ("quadrotor_koopman_mpc", {"noise": 1}),
    ("quadrotor_koopman_mpc", {"noise": 1, "tilt_limit": 0.3}),
]


def shell(command, folder):
    done = subprocess.run(command.split(), cwd=folder, stdout=subprocess.PIPE, check=True)
    return done.stdout.decode()


def replay(name, values, chip, folder):
    """The cells of a row. The chip gets the inputs that the MPC had in the simulation."""
    dtype, board, target = CHIPS[chip]
    d = bl.load(name)
    period = d.entries["mpc"].block.sample_time
    result = bl.simulate(d, values, record="all", record_every=period)
    options = {"name": "model", "dtype": dtype, "parameters": values, "step": period}
    header, _ = bl.export_c(d, folder, subsystem="mpc", **options)
    fields = re.search(r"\{([^{]*)\} model_inputs", header.read_text())[1]
    inputs = [result[signal] for signal in re.findall(r"(\w+)[\d\[\]]*;", fields)]
    rows = np.hstack([each.reshape(len(each), -1) for each in inputs])
    rows.astype(dtype).tofile(folder / "inputs")

    gcc = f"arm-none-eabi-gcc -std=c99 -O2 -mthumb -mfloat-abi=hard {target}"
    shell(f"{gcc} -fstack-usage -c model.c", folder)
    (folder / "main.c").write_text(DRIVER.read_text())
    shell(f"{gcc} main.c model.o --specs=rdimon.specs -Wl,--section-start=.vectors=0 -lm", folder)
    qemu = f"qemu-system-arm -M {board} -display none -semihosting -icount shift=0 -kernel a.out"
    state, *counts = map(int, shell(qemu, folder).split())

    sections = re.findall(
        r"\.(text|rodata)\S* +(\d+)", shell("arm-none-eabi-size -A model.o", folder)
    )
    code, tables = (sum(int(n) for s, n in sections if s == kind) for kind in ("text", "rodata"))
    stack = sum(map(int, re.findall(r"\t(\d+)\t", (folder / "model.su").read_text())))
    wanted = result["mpc"].reshape(len(rows), -1)
    difference = abs(np.fromfile(folder / "outputs", dtype).reshape(wanted.shape) - wanted).max()
    sizes = (round(size / 1e3) for size in (code, tables, state + stack))
    return *sizes, np.median(counts) / 1e6, max(counts) / 1e6, f"{difference:.0e}"


def main():
    sizes = "Code, kB", "Tables, kB", "RAM, kB"
    counts = "Median step, million instructions", "Longest", "Largest difference"
    row = table("MPCs on a Cortex-M", "Controller", "Chip", *sizes, *counts)
    for name, values in CASES:
        label = f"`{name}`" + (", tilt limit 0.3" if "tilt_limit" in values else "")
        for chip in CHIPS:
            with tempfile.TemporaryDirectory() as folder:
                row(label, chip, *replay(name, values, chip, Path(folder)))


if __name__ == "__main__":
    main()

"""Runs portable agents in onnxruntime 1.15.1, in onnxruntime-web, and as C. It is outside CI.

``python -m tests.runtimes FOLDER`` installs those there, so it needs pip, npm and gcc. Each runtime
gets the inputs of three episodes, with noise, and must give the outputs of this onnxruntime.
"""

import json
import subprocess
import sys
import venv
from pathlib import Path

import numpy as np

from tests.agent_helpers import exported, record
from tests.portable_models import MODELS

OLD_RUNTIME = """
import json, sys, numpy, onnxruntime
session, calls = onnxruntime.InferenceSession(sys.argv[1]), json.load(open(sys.argv[2]))
for call in calls:
    inputs = {x["name"]: numpy.array(x["values"], x["dtype"]).reshape(x["shape"]) for x in call}
    print(*numpy.concatenate([y.ravel().astype(float) for y in session.run(None, inputs)]))
"""
WEB = """
const ort = require("onnxruntime-web"), fs = require("fs");
const [model, calls] = process.argv.slice(1).map((path) => fs.readFileSync(path));
const tensor = (x) =>
  new ort.Tensor(x.dtype, x.values.map(x.dtype == "int64" ? BigInt : Number), x.shape);
ort.InferenceSession.create(model).then(async (session) => {
  for (const call of JSON.parse(calls)) {
    const outputs = await session.run(Object.fromEntries(call.map((x) => [x.name, tensor(x)])));
    console.log(session.outputNames.flatMap((name) => Array.from(outputs[name].data)).join(" "));
  }
});
"""
C_TYPES = {"float32": "float", "bool": "bool"}


def run(*command, **options):
    return subprocess.check_output(list(map(str, command)), text=True, **options)


def install(folder):
    for name, packages in (("old", ["onnxruntime==1.15.1", "numpy<2"]), ("c", ["emx-onnx-cgen"])):
        if not (folder / name).exists():
            venv.create(folder / name, with_pip=True)
            run(folder / name / "bin/pip", "install", *packages)
    if not (folder / "node_modules").exists():
        run("npm", "install", "--prefix", folder, "onnxruntime-web")


def calls_of(agent, episodes):
    """The inputs and the outputs of each call of the agent's graph."""
    inputs, outputs, own_run = [], [], agent._runtime.run

    def recording(names, given):
        results = own_run(names, given)
        inputs.append([as_json(name, x) for name, x in given.items()])
        outputs.append(np.concatenate([y.ravel().astype(float) for y in results]))
        return results

    agent._runtime.run = recording
    agent.seed(0)
    for position, episode in enumerate(episodes):
        agent.reset()
        for observation, mask, _ in episode:
            agent(observation, mask, deterministic=position == 0)
    return inputs, np.array(outputs)


def as_json(name, x):
    return {"name": name, "dtype": x.dtype.name, "shape": x.shape, "values": x.ravel().tolist()}


def c_array(name, dtype, values):
    numbers = ", ".join(str(int(v) if isinstance(v, bool) else v) for v in values)
    return f"{C_TYPES.get(dtype, f'{dtype}_t')} {name}[] = {{{numbers}}};"


def as_c(folder, path, calls, ports):
    """The compiler's function takes the inputs and then the outputs, in the order of the file."""
    options = [
        "--model-name",
        "agent",
        "--large-weight-threshold",
        0,
    ]  # No weights in another file.
    run(folder / "c/bin/emx-onnx-cgen", "compile", path, folder / "agent.c", *options)
    lines = ["#include <stdio.h>", '#include "agent.c"', "int main(void) {"]
    for call in calls:
        arrays = [(x["dtype"], x["values"]) for x in call]
        arrays += [(port.dtype.name, port.zeros(1).ravel().tolist()) for port in ports]
        lines += ["{", *(c_array(f"a{n}", *array) for n, array in enumerate(arrays))]
        lines.append(f"agent({', '.join(f'(void *)a{n}' for n in range(len(arrays)))});")
        for n in range(len(call), len(arrays)):
            lines.append(
                f'for (int i = 0; i < {len(arrays[n][1])}; i++) printf("%.9g ", (double)a{n}[i]);'
            )
        lines.append('puts("");}')
    (folder / "main.c").write_text("\n".join([*lines, "}"]))
    run("gcc", "-O2", folder / "main.c", "-lm", "-o", folder / "main")
    return run(folder / "main")


def main(folder):
    folder.mkdir(parents=True, exist_ok=True)
    install(folder)
    for make in MODELS:
        model, path, calls_path = make(), folder / "agent.onnx", folder / "calls.json"
        agent = exported(model, path, portable=True, stochastic=True)
        calls, expected = calls_of(agent, record(model, 15))
        calls_path.write_text(json.dumps(calls))
        printed = {
            "onnxruntime 1.15.1": run(
                folder / "old/bin/python", "-c", OLD_RUNTIME, path, calls_path
            ),
            "onnxruntime-web": run("node", "-e", WEB, path, calls_path, cwd=folder),
            "C": as_c(folder, path, calls, agent._manifest.outputs),
        }
        for name, text in printed.items():
            outputs = np.array([line.split() for line in text.splitlines()], float)
            np.testing.assert_allclose(outputs, expected, rtol=1e-4, atol=1e-4, err_msg=name)
            print(f"{make.__name__} in {name}: at most {abs(outputs - expected).max():.1e} apart")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())

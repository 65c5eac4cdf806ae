"""Run the shop's triage Work against a real, small model on this machine: `make test-model`.

The first run installs PyTorch and Transformers into .venv-model, and downloads the model (270 MB).
A model this small is often wrong. What is checked is that each call is validated, metered and on record.
"""

import os
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path

from spectre import Runtime, Skill, rehearse

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REQUIREMENTS = ["torch==2.13.0", "transformers==5.27.1", "lm-format-enforcer==0.11.3"]
ENVIRONMENT = Path(__file__).parents[1] / ".venv-model"
MESSAGES = [
    "The kettle arrived broken and I want my money back.",
    "Where is my parcel? It was due on Monday.",
    "I forgot my password and cannot log in to my account.",
]


def prepared_python() -> Path:
    python, stamp = ENVIRONMENT / "bin" / "python", ENVIRONMENT / ".requirements"
    if not stamp.exists() or stamp.read_text().split() != REQUIREMENTS:
        print(f"Installing {', '.join(REQUIREMENTS)} into {ENVIRONMENT.name}", flush=True)
        venv.create(ENVIRONMENT, with_pip=True, symlinks=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *REQUIREMENTS], check=True)
        stamp.write_text("\n".join(REQUIREMENTS))
    return python


@contextmanager
def served_model() -> Iterator[str]:
    command = [prepared_python(), Path(__file__).with_name("real_model_server.py"), MODEL]
    print(f"Loading {MODEL}", flush=True)
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip() or sys.exit("The model's server did not start.")
        finally:
            server.terminate()


def main() -> None:
    with served_model() as url, tempfile.TemporaryDirectory() as folder:
        os.environ.update(SHOP_MODEL=MODEL, SHOP_MODEL_URL=url, SHOP_MODEL_KEY="", SHOP_DB=f"{folder}/shop.db")
        shop = import_module("spectre.cli.shop.app")  # it reads those as it loads
        with Runtime(shop.agent, f"{folder}/spectre.db") as runtime:
            instance = runtime.instance()
            instance.activate(runtime.publish(Skill.load(Path(shop.__file__).with_name("support.yaml"))))
            for message in MESSAGES:
                sealed = instance.materialize(message)
                view = instance.wait_loop(instance.start_execution(sealed).id)
                assert (view.work, view.status) == ("triage", "completed"), view.error
                (result,) = [entry for entry in instance.history(view.id) if entry.kind == "result"]
                tokens = result.receipt["input_tokens"], result.receipt["output_tokens"]
                print(f"{message}\n  {view.output}  attempts: {view.usage.attempts}, tokens in and out: {tokens}")
                shop.Triage.model_validate(view.output, strict=True)
                assert result.receipt["model"] == MODEL and min(tokens) > 0
                assert (
                    rehearse(sealed, sealed.input, instance.recordings(view.id), agent=shop.agent).status == "completed"
                )


if __name__ == "__main__":
    main()

"""Run `hf-mpc` several times, and kill it at a different point each time.

python kill_run.py POINT,POINT,... ARGUMENT...

A point is a step number, `checkpoint` (while one is written) or `model` (while it is saved).
"""

import os
import signal
import sys
from pathlib import Path

from transformers import PreTrainedModel

from hf_mpc.cli.main import main
from hf_mpc.training import checkpoints, run


def kill_process(*_, **__):
    os.kill(os.getpid(), signal.SIGKILL)


def install_kill_point(point):
    checkpoints.Checkpoint.is_due = lambda *_: True
    compute_gradient, save_file = run.ThreadTrainer.compute_step_gradient, checkpoints.save_file

    def save_half_and_kill(tensors, path, metadata):
        save_file(tensors, path, metadata)
        os.truncate(path, Path(path).stat().st_size // 2)
        kill_process()

    def compute_gradient_or_kill(trainer):
        if trainer.state.global_step == int(point):
            kill_process()
        return compute_gradient(trainer)

    if point == "checkpoint":
        checkpoints.save_file = save_half_and_kill
    elif point == "model":
        PreTrainedModel.save_pretrained = kill_process
    else:
        run.ThreadTrainer.compute_step_gradient = compute_gradient_or_kill


if __name__ == "__main__":
    for point in sys.argv[1].split(","):
        if not (child_pid := os.fork()):  # avoids importing everything again
            install_kill_point(point)
            os._exit(main(sys.argv[2:]))
        assert os.waitstatus_to_exitcode(os.waitpid(child_pid, 0)[1]) == -signal.SIGKILL, point

"""Set tunewatch's steps, losses and times under ZeRO 1, 2 and 3 beside the script's own log.

It needs DeepSpeed. docs/figures.md has the results.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path


def check(folder: Path, stage: int, ranks: int) -> None:
    launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={ranks}"]
    command = [sys.executable, *launcher, "train.py", str(stage)]
    printed = subprocess.check_output(command, cwd=folder, text=True)
    log = [(float(a), float(b)) for a, b in re.findall(r"loss (\S+) seconds (\S+)", printed)]
    watching = [sys.executable, "-m", "tunewatch", "run", "--json", "--", *command]
    done = subprocess.run(watching, cwd=folder, stdout=subprocess.PIPE, text=True)
    (result,) = json.loads(done.stdout)["results"]
    print(f"ZeRO {stage}: {result['status']}, {result['reason'] or result['covered']}")
    if result["status"] != "ok":
        sys.exit(result["log"])
    record = json.loads(max(folder.glob("history/*/*/*.json"), key=lambda p: p.name).read_text())
    losses = [step["loss"] for step in record["observation"]["ranks"][0]]
    gap = max(abs(seen - own) for seen, (own, _) in zip(losses, log, strict=False))
    metrics, own = result["metrics"], statistics.fmean(seconds for _, seconds in log[1:])
    print(f"  {record['figures']} of {len(log)} steps, whose losses differ by at most {gap:.2g}")
    print(f"  time {metrics['time']:.4f} s, against its own {own:.4f} s. {metrics}")
    print(f"  by step: {record['metrics']['time']['samples']}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=1)
    parser.add_argument("--stages", type=int, nargs="+", default=[1, 2, 3])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(Path(__file__).with_name("zero_training.py"), Path(folder, "train.py"))
        for stage in given.stages:
            check(Path(folder), stage, given.ranks)


if __name__ == "__main__":
    main()

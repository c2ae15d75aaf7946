"""docs/tutorial.md works as written."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "tutorial.md"


def test_the_tutorial_leads_from_a_loss_to_a_table(tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL))
    (tmp_path / "my_losses.py").write_text(blocks["python"], encoding="utf-8")
    (tmp_path / "sweep.toml").write_text(blocks["toml"], encoding="utf-8")
    command = [sys.executable, "-m", "qdiag", *shlex.split(blocks["bash"])[1:]]
    subprocess.run(command, cwd=tmp_path, check=True)

    directory = tmp_path / "diag-out" / "sweep"
    control, radial, margin = json.loads((directory / "sweep.json").read_bytes())["variants"]
    assert min(radial["certified_rate"], margin["certified_rate"]) > control["certified_rate"]
    assert margin["rank_concordance_difference_ci"] is not None
    assert "margin-weight=1 & 3/3 & " in (directory / "sweep.tex").read_text(encoding="ascii")

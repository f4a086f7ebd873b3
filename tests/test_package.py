"""The package as it is installed, and the rules that hold it together."""

import os
import shutil
import subprocess
import sys

from tests.support.installs import UV, copy_checkout, install_apart
from tests.support.runs import Run, assert_equal_runs


def test_the_scorer_needs_no_beam_and_no_plumbing():
    hidden = "import sys; sys.modules.update(dict.fromkeys(['apache_beam', 'pydantic', 'xxhash', 'warcio']))"
    subprocess.run([sys.executable, "-c", f"{hidden}; import corpusppl.transforms.inference.scorer"], check=True)


def test_an_installed_copy_runs_beside_a_users_modules(tiny_model, corpus, plain_run, tmp_path):
    def run(*command, **options):
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout

    def installed(env):
        (packages,) = (tmp_path / env).glob("lib/*/site-packages")
        paths = [*packages.glob("corpusppl/**/*.*"), *packages.glob("corpusppl-*/entry_points.txt")]
        return {path.relative_to(packages): path.read_bytes() for path in paths}

    checkout, home = copy_checkout(tmp_path), tmp_path / "home"
    for step in (["init"], ["add", "."], ["-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "t"]):
        run("git", *step, cwd=checkout)
    run(*UV, "build", "--python", sys.executable, cwd=checkout)  # by way of the source distribution
    python = install_apart(*checkout.glob("dist/*.whl"), tmp_path / "env")
    install_apart(f"git+{checkout.as_uri()}", tmp_path / "from-git")
    assert installed("from-git") == installed("env")
    shutil.rmtree(checkout)

    home.mkdir()
    for name in ("transforms.py", "schemas.py", "pipeline.py"):
        (home / name).write_text("raise SystemExit('a module of the user was imported')")
    options = {"cwd": home, "env": os.environ | {"PYTHONPATH": str(home)}}
    assert run(python, "-c", "import corpusppl.schemas as s; print(s.__file__)", **options).startswith(
        str(tmp_path / "env")
    )
    run(
        python.with_name("corpusppl"),
        "score",
        corpus,
        "--model",
        tiny_model,
        "--output=run",
        "--group-by=lang",
        **options,
    )
    assert_equal_runs(Run(home / "run"), plain_run)

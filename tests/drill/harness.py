import json

from tests.support import run_outgate


def drill(folder, *arguments, **options):
    """The finished process, and its cases by name."""
    results = folder / "results.json"
    done = run_outgate("drill", "--json", results, *arguments, **{"timeout": 500, **options})
    assert results.exists(), done.stdout + done.stderr
    return done, {case["name"]: case for case in json.loads(results.read_text())["cases"]}


def only(*names):
    return [f"--only={name}" for name in names]


def outcomes(cases):
    return {name: (case["leaked"], case["passed"], case["reason"]) for name, case in cases.items()}

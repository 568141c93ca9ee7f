"""The study command."""

from dataclasses import asdict
from pathlib import Path

from popmask.cli.output import Output
from popmask.core.storage.locations import read_parquet
from popmask.release.store import Store
from popmask.study.design import load_study


def study_from(config: Path, out: str, output: Output) -> None:
    load_study(config)  # before the seconds that Prefect takes to start
    (store := Store.at(out)).require_writable()
    output.progress("Starting Prefect")
    from popmask.flows.launch import run_flow
    from popmask.study.results import TARGET
    from popmask.study.summary import summaries

    results = run_flow("study", config, store.root)
    lines = [line for line in summaries(read_parquet(results.table).to_pandas()) if line.method != TARGET]
    output.facts |= {"summaries": [asdict(line) for line in lines], "results": results.table, "report": results.report}
    width, case = max(len(line.method) for line in lines), None
    leak_width = max(5, *(len(line.leak_in_words or "") for line in lines))
    for line in lines:
        if line.case != case:
            title = (
                "{population}, {marking}: {dimensions} columns, {source_rows:,} source and {target_rows:,} target rows"
            )
            output.say(title.format(**line.case), f"  {'':<{width}}  {'gain':>6}  {'leak':>{leak_width}}")
        gain, leak = (f"{found.value:.2f}" if found else "-" for found in (line.gain, line.leak))
        counts = {**line.verdicts, "gave no estimate": sum(line.failures.values())}
        remarks = ", ".join(f"{count} {outcome}" for outcome, count in counts.items() if count)
        output.say(
            f"  {line.method:<{width}}  {gain:>6}  {line.leak_in_words or leak:>{leak_width}}  {remarks}".rstrip()
        )
        case = line.case
    output.say("", f"Results: {results.table}", f"Report:  {results.report}")

"""The other tools' side of a benchmark: PYTHON benchmarks/peers.py JOB SETTINGS

They need older libraries than popmask does, so this runs in their own environment and imports nothing of ours.
SETTINGS is a JSON object of the job's arguments, with tables as paths to Parquet files. The last line is the result.
"""

import json
import sys
import tempfile
import time
import warnings

import numpy as np
import pandas as pd


def read(path):
    frame = pd.read_parquet(path)
    return frame.astype(dict.fromkeys(labels_of(frame), object)).where(frame.notna(), np.nan)


def labels_of(frame):
    return list(frame.select_dtypes(exclude="number"))


def metadata_of(frame):
    labels = labels_of(frame)
    return {"columns": {name: {"sdtype": "categorical" if name in labels else "numerical"} for name in frame}}


def without_gaps(frame):
    """For tools that take none: a label for a missing label, and the median with a flag for a missing number."""
    gappy = [name for name in frame.select_dtypes("number") if frame[name].isna().any()]
    flags = {f"{name} missing": frame[name].isna().map({True: "yes", False: "no"}) for name in gappy}
    return frame.fillna(dict.fromkeys(labels_of(frame), "missing") | frame[gappy].median().to_dict()).assign(**flags)


def like(real, drawn):
    """With the gaps restored, and in the source's range and precision, as SDV would leave it."""
    columns = {}
    for name in real:
        if name in labels_of(real):
            columns[name] = drawn[name].astype(object).mask(drawn[name] == "missing")
        else:
            known = real[name].dropna()
            digits = next((digits for digits in range(8) if np.allclose(known.round(digits), known, 1e-12, 0)), 8)
            values = drawn[name].astype(float).clip(known.min(), known.max()).round(digits)
            columns[name] = values.mask(drawn[f"{name} missing"] == "yes") if f"{name} missing" in drawn else values
    return pd.DataFrame(columns)


def synthesize(tool, source, output, epochs):
    from arfpy import arf
    from ctgan import CTGAN
    from sdv.metadata import Metadata
    from sdv.single_table import GaussianCopulaSynthesizer

    np.random.seed(0)
    real = read(source)
    filled, start = without_gaps(real), time.perf_counter()
    if tool == "ctgan package":
        (model := CTGAN(epochs=epochs)).fit(filled, labels_of(filled))
        drawn = model.sample(len(real))
    elif tool == "arfpy":
        np.in1d = getattr(np, "in1d", np.isin)  # which it still uses
        (model := arf.arf(filled.astype(dict.fromkeys(labels_of(filled), "category")), verbose=False)).forde()
        drawn = model.sample(len(real))
    else:
        metadata = Metadata.load_from_dict({"tables": {"table": metadata_of(real)}})
        (model := GaussianCopulaSynthesizer(metadata)).fit({"table": real})
        drawn = model.sample(len(real))["table"]
    seconds = time.perf_counter() - start
    like(real, drawn).to_parquet(output)
    return seconds


def mostly(source, output, minutes):
    """The MOSTLY AI engine's TabularARGN with its defaults, but for a limit on its training."""
    from mostlyai import engine

    real, start = read(source), time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        kinds = {name: "TABULAR_CATEGORICAL" if name in labels_of(real) else "TABULAR_NUMERIC_AUTO" for name in real}
        engine.split(real, tgt_encoding_types=kinds, workspace_dir=folder)
        engine.analyze(workspace_dir=folder)
        engine.encode(workspace_dir=folder)
        engine.train(max_training_time=minutes, workspace_dir=folder)
        engine.generate(sample_size=len(real), workspace_dir=folder)
        pd.read_parquet(f"{folder}/SyntheticData").to_parquet(output)
    return time.perf_counter() - start


def linked(tool, tables, links, times, folder, limit):
    """Linked tables, each with the key `id`. A child's `parent` is a key of the table that `links` gives it.

    The limit is on the epochs of the neural models.
    """
    np.random.seed(0)
    real, start = {name: read(path) for name, path in tables.items()}, time.process_time()
    drawn = {"HMA": hma, "PAR": par, "MOSTLY AI": mostly_linked}[tool](real, links, times, limit)
    seconds = time.process_time() - start
    for name, frame in drawn.items():
        frame.to_parquet(f"{folder}/{name}.parquet")
    return seconds


def keyed_metadata(frame):
    ids = {name: {"sdtype": "id"} for name in ("id", "parent") if name in frame}
    return {"columns": metadata_of(frame)["columns"] | ids}


def hma(real, links, times, limit):
    from sdv.metadata import Metadata
    from sdv.multi_table import HMASynthesizer

    keys = {"parent_primary_key": "id", "child_foreign_key": "parent"}
    described = {
        "tables": {name: keyed_metadata(frame) | {"primary_key": "id"} for name, frame in real.items()},
        "relationships": [{"parent_table_name": up, "child_table_name": name, **keys} for name, up in links.items()],
    }
    (model := HMASynthesizer(Metadata.load_from_dict(described), verbose=False)).fit(real)
    root = next(iter(real))
    return model.sample(len(real[root]), root)


def par(real, links, times, limit):
    """It takes one table, so the parent's columns are its context. It draws no parent's parent."""
    from sdv.metadata import Metadata
    from sdv.sequential import PARSynthesizer

    ((name, up),) = links.items()
    context = list(real[up].columns.drop("id"))
    flat = real[name].drop(columns="id").merge(real[up].rename(columns={"id": "parent"}))
    described = keyed_metadata(flat) | {"sequence_key": "parent"} | ({"sequence_index": times[name]} if times else {})
    metadata = Metadata.load_from_dict({"tables": {"table": described}})
    (model := PARSynthesizer(metadata, context_columns=context, epochs=limit)).fit({"table": flat})
    flat = model.sample_sequences(len(real[up]))["table"]
    parents = flat[["parent", *context]].drop_duplicates("parent").rename(columns={"parent": "id"})
    return {up: parents, name: flat.drop(columns=context).assign(id=np.arange(len(flat)))}


def mostly_linked(real, links, times, limit):
    """A flat model of the parent, and a sequential one of its children."""
    from mostlyai import engine

    def kinds(frame):
        names = frame.columns.drop(["id", "parent"], errors="ignore")
        return {name: "TABULAR_CATEGORICAL" if name in labels_of(frame) else "TABULAR_NUMERIC_AUTO" for name in names}

    def drawn(frame, settings, **given):
        with tempfile.TemporaryDirectory() as folder:
            engine.split(frame, tgt_encoding_types=kinds(frame), workspace_dir=folder, **settings)
            engine.analyze(workspace_dir=folder)
            engine.encode(workspace_dir=folder)
            engine.train(max_epochs=limit, workspace_dir=folder)
            engine.generate(workspace_dir=folder, **given)
            return pd.read_parquet(f"{folder}/SyntheticData")

    ((name, up),) = links.items()
    parents = drawn(real[up].drop(columns="id"), {}, sample_size=len(real[up])).assign(id=np.arange(len(real[up])))
    context = {"ctx_data": real[up], "ctx_primary_key": "id", "ctx_encoding_types": kinds(real[up])}
    children = drawn(real[name].drop(columns="id"), context | {"tgt_context_key": "parent"}, ctx_data=parents)
    return {up: parents, name: children.assign(id=np.arange(len(children)))}


def quality(source, releases):
    """Shape and trend error, for each release."""
    from sdmetrics.reports.single_table import QualityReport

    errors = []
    for release in releases:
        (report := QualityReport()).generate(real := read(source), read(release), metadata_of(real), verbose=False)
        errors.append([1 - score for score in report.get_properties().Score])
    return errors


def mst(source, output, sizes, epsilon, delta):
    from dpmm.pipelines import MSTPipeline

    real, start = pd.read_parquet(source), time.perf_counter()
    # Its default of 5,000 iterations takes over six minutes on Adult.
    model = MSTPipeline(epsilon, delta, n_jobs=1, gen_kwargs={"n_iters": 1000}, disable_processing=True)
    model.fit(real, domain=sizes)
    model.generate(len(real)).to_parquet(output)
    return time.perf_counter() - start


def aim(source, output, sizes, epsilon, delta, ways):
    from dpmm.pipelines import AIMPipeline

    real, start = pd.read_parquet(source), time.process_time()
    paper = {"compress": False, "max_model_size": 80, "gen_kwargs": {"degree": ways}}
    model = AIMPipeline(epsilon, delta, n_jobs=1, disable_processing=True, **paper)
    model.fit(real, domain=sizes)
    model.generate(len(real)).to_parquet(output)
    return time.process_time() - start


def anonymity(release, keys, secret):
    from pycanon import anonymity

    table = read(release)
    return {
        "k_anonymity": int(anonymity.k_anonymity(table, keys)),
        "l_diversity": int(anonymity.l_diversity(table, keys, [secret])),
        "t_closeness": float(anonymity.t_closeness(table, keys, [secret])),
    }


def inference(source, release, holdout, secret):
    from anonymeter.evaluators import InferenceEvaluator

    real = read(source)
    known = [name for name in real if name != secret]
    attack = InferenceEvaluator(real, read(release), known, secret, control=read(holdout), n_attacks=2000)
    results = attack.evaluate(n_jobs=1).results()
    return {"risk": results.risk().value, "attack": results.attack_rate.value, "control": results.control_rate.value}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    jobs = synthesize, mostly, linked, quality, mst, aim, anonymity, inference
    job = {own.__name__: own for own in jobs}[sys.argv[1]]
    print(json.dumps(job(**json.loads(sys.argv[2]))))

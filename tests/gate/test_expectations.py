import great_expectations as gx

import popmask
from popmask.gate import ExpectMaskingCheckToPass, register_source


def test_checks_run_in_a_users_own_suite(people):
    context = gx.get_context(mode="ephemeral")
    asset = context.data_sources.add_pandas("mine").add_dataframe_asset("rows")
    batches = asset.add_batch_definition_whole_dataframe("all")
    handle = register_source(people, ["weight"])
    suite = context.suites.add(gx.ExpectationSuite("mine"))
    suite.add_expectation(ExpectMaskingCheckToPass(source=handle, check="independence"))
    suite.add_expectation(gx.expectations.ExpectColumnValuesToNotBeNull(column="age"))

    masked = popmask.mask(people, ["weight"], seed=0)
    assert popmask.check(people, masked, ["weight"]).passed  # and leaves the user's context in place
    assert batches.get_batch({"dataframe": masked}).validate(suite).success
    assert not batches.get_batch({"dataframe": people}).validate(suite).success
    unknown = ExpectMaskingCheckToPass(source="never registered", check="independence")
    assert not batches.get_batch({"dataframe": masked}).validate(unknown).success

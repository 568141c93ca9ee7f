"""The ledger: fingerprints of released rows, the test for shared rows, and the privacy budget that was spent."""

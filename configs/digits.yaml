# Images whose tint is private. Only the digit's parity is named as useful, and the report shows how much of the digit stays.
name: digits
data:
  source: {population: digits, rows: 4000}
methods:
  - method: pass
    private: [tint]
    useful: [is_even]
    hidden: [digit]
    group: drawing            # copies of one drawing stay on one side of the attackers' split
    substitutes: source       # which publishes 500 source images whole. These are public already.
    pool: 500
    width: 32
    batch: 256
    steps: 600
publish: {formats: [parquet]}

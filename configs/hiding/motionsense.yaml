# Phone motion, with who moved hidden and how they moved kept. data/README.md describes the table.
name: motionsense
data:
  source: ../../data/motionsense.parquet
  columns: [subject, gender, activity, trial, t, userAcceleration.x, userAcceleration.y, userAcceleration.z]
  where: activity != 'sit' and activity != 'std'
methods:
  - method: pass
    private: [gender, subject]
    useful: [activity]
    windows: {series: [subject, trial], time: t, length: 128, stride: 64}
    substitutes: source       # this table is public. For a confidential one, name a file of consenting people's series.
publish: {formats: [parquet]}

# Differentially private rows, in three tiers. Each is a release of its own.
name: private-people
data:
  source: ../data/people.csv
  identifiers: [id]
methods:
  - method: marginals
    epsilon: [0.5, 2, 8]
    domain:                   # from the questionnaire, never from the rows
      sex: {values: [female, male]}
      age: {min: 18, max: 100}
      region: {values: [north, east, south, west]}
      height: {min: 130, max: 220, step: 0.1}
      weight: {min: 30, max: 200, step: 0.1}
      smoker: {values: [true, false]}
budget: {epsilon: 12}         # over every release of these rows

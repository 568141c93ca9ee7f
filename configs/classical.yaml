# Real records with less detail: age bands, 5-anonymous keys, and body measures averaged in threes.
name: classical-people
data:
  source: ../data/people.csv
  identifiers: [id]
  keys: [sex, age, region, smoker]
  confidential: [height, weight]
steps:
  - {method: recode, columns: {age: {breaks: [30, 40, 50, 60, 70]}}}
  - {method: suppression, k: 5, importance: [sex], missing: category}
  - {method: microaggregation, k: 3}

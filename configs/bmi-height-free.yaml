# BMI masked against height and everything else, drawn out to 10,000 rows. Only weights change.
name: body-measures-height-free
data:
  source: ../data/people.csv
  identifiers: [id]
marking:
  variables:
    bmi: weight / (height / 100) ** 2
    height: height
  marked: [bmi]
methods: [resample]
rows: 10000
publish:
  disclose_marking: true

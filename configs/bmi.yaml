# BMI masked against body size and everything else, with every method. Height and weight both change.
name: body-measures
data:
  source: ../data/people.csv
  identifiers: [id]
  target: {rehearse: 200}     # masked rows for transport to learn from
marking:
  variables:
    bmi: weight / (height / 100) ** 2
    size: height * weight
  marked: [bmi]
methods: [swap, resample, {method: transport, map: linear}]

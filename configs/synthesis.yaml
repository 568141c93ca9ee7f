# New rows from four synthesizers. The private report maps their risk against their utility.
name: synthetic-people
data:
  source: ../data/people.csv
  identifiers: [id]
methods: [cart, parametric, loglinear, simulacrum]
constraints:
  rules: [age >= 18, weight > 30]
evaluation:
  keys: [sex, age, region]
  sensitive: [smoker]
  label: sex
  regression: weight ~ height + age + sex
gate:
  at_most: {trend_error: 0.1}
